"""The decode loop: the engine's steps under the profiler."""

import copy
import functools
import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from decode_prof import record, run_folder
from decode_prof.capture import environment, tracers
from decode_prof.capture.options import options_from
from decode_prof.capture.profiler import Hook, LoopProfiler, Setup
from decode_prof.capture.step import Step
from decode_prof.commands.progress import track
from decode_prof.config.load import to_yaml
from decode_prof.engine.build import Plan
from decode_prof.engine.devices import meet
from decode_prof.engine.engine import NO_COMMAND_BUFFERS, Launching
from decode_prof.engine.kept import Kept
from decode_prof.engine.prompts import Tokenizer
from decode_prof.spans import trace_scope

_log = logging.getLogger(__name__)


class Loop:
    def __init__(self, plan: Plan, tokenizer: Tokenizer, peaks: dict[str, record.Peaks], kept: Kept | None) -> None:
        """Compiles, loads and warms up, all outside the window."""
        self.plan, self._tokenizer, self._peaks = plan, tokenizer, peaks
        rank = jax.process_index() if jax.process_count() > 1 else None
        self._tracer = tracers.choose(plan.config.profiler, options_from(plan.config), rank)
        if self._tracer and self._tracer.saves:
            environment.device_peaks(peaks)  # a CPU is measured before the run as well as after it
        self._engine = plan.engine(lambda buckets: track(buckets, "Weights"), kept)
        self._second = False
        self._launched: list[jax.Array] = []
        self.complete = False
        self.tokens: list[list[int]] = []
        self.text: list[str] = []

    def without_command_buffers(self) -> "Loop":
        """A loop that repeats the window with each op launched by itself. It takes over this one's engine."""
        _log.info("Command buffers hid some ops. Compiling without them, for a second capture")
        self._engine.compile(NO_COMMAND_BUFFERS)
        self._engine.warm_up()
        second = copy.copy(self)
        second._second, second._launched, second.complete = True, [], False
        return second

    def decode(self, folder: Path, hooks: Sequence[Hook]) -> list[Exception]:
        """Runs every step and then the hooks, and returns what those raised."""
        config, lengths = self.plan.config, self.plan.prompts.lengths
        steps = config.generate_steps
        if self._second:
            steps = min(steps, config.skip_first_n_steps_for_profiler + config.profiler_steps)
        else:
            run_folder.write_file(folder / run_folder.CONFIG, to_yaml(config).encode())
        for name, text in self._engine.hlo().items():
            run_folder.write_file(folder / run_folder.HLO / f"{name}.txt", text.encode())
        period = max(config.profile_periodically_period, 0)
        window = record.Window(config.profiler_steps, config.skip_first_n_steps_for_profiler, period)
        setup = Setup(
            folder,
            window,
            self._tracer,
            jax.process_index(),
            config.profile_shapes,
            self._peaks,
            hooks,
            self._describe,
            meet,
        )
        batch, longest = len(lengths), int(lengths.max())
        padded = batch * config.max_prefill_predict_length
        _log.info("Decoding %d steps", steps)
        prompt = {"batch": batch, "tokens": int(lengths.sum()), "cache_length": longest, "padded_tokens": padded}
        with LoopProfiler(lambda: setup) as profiler:
            with profiler.prefill(**prompt) as step:
                self._run(step, self._engine.prefill, batch)
            for index in track(range(steps), "Decoding"):
                with profiler.generate(batch=batch, tokens=batch, cache_length=longest + index + 1) as step:
                    self._run(step, self._engine.generate, batch)
            for _ in range(1, 1 if self._second else config.prefill_repeats or 1):
                self._launched[-1].block_until_ready()  # like the first, each starts on an idle device
                with profiler.prefill(**prompt) as step:
                    self._run(step, self._engine.prefill, batch)
            self.complete = True
        if profiler.errors:
            raise profiler.errors[0]
        return profiler.hook_errors

    def _run(self, step: Step, program: Callable[[Launching], jax.Array], batch: int) -> None:
        """Waits, inside the step's marker, until fewer than `steps_in_flight` steps are unfinished."""
        with step.forward():
            self._launched.append(program(functools.partial(step.launch, batch=batch, padded_batch=batch)))
            oldest = len(self._launched) - (self.plan.config.steps_in_flight or 1)
            if oldest >= 0:
                self._launched[oldest].block_until_ready()
        with step.sample():  # the program has sampled already, so the host only takes the token
            step.result(self._launched[-1])

    def _describe(self, steps: int) -> dict[str, Any]:
        if steps and (self.complete or jax.process_count() == 1):  # gathering needs every host
            with trace_scope("tokens.gather", "comm"):
                sequence = self._launched[: min(steps, 1 + self.plan.config.generate_steps)]
                tokens = multihost_utils.process_allgather(sequence, tiled=True)
                self.tokens = np.concatenate(tokens, axis=1).tolist()
            with trace_scope("tokenizer.decode", "compute"):
                self.text = [self._tokenizer.decode(row) for row in self.tokens]
        fields = {"workload": self.plan.workload, "tokens": self.tokens, "text": self.text}
        return fields | {"processes": jax.process_count(), "command_buffers_off": self._second}
