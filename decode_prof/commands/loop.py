"""The decode loop: the engine's steps under the profiler."""

import logging
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils
from rich import progress
from rich.console import Console

from decode_prof import record, run_folder
from decode_prof.capture.options import options_from
from decode_prof.capture.profiler import Hook, Profiler
from decode_prof.config.load import to_yaml
from decode_prof.engine.build import Plan
from decode_prof.engine.devices import meet
from decode_prof.engine.engine import Engine
from decode_prof.engine.prompts import Tokenizer

_Item = TypeVar("_Item")
_log = logging.getLogger(__name__)


class Loop:
    def __init__(
        self, plan: Plan, tokenizer: Tokenizer, peaks: dict[str, record.Peaks], earlier: Engine | None = None
    ) -> None:
        """Compiles, loads and warms up, all outside the window."""
        self._plan, self._tokenizer, self._peaks = plan, tokenizer, peaks
        self._engine = earlier or plan.engine(lambda tensors: _track(tensors, "Weights"))
        self._second = earlier is not None
        self._launched: list[jax.Array] = []
        self.complete = False
        self.tokens: list[list[int]] = []
        self.text: list[str] = []

    def without_command_buffers(self) -> "Loop":
        """A loop that repeats the window with each op launched by itself. It takes over this one's engine."""
        _log.info("Command buffers hid some ops. Compiling without them, for a second capture")
        self._engine.compile({"xla_gpu_enable_command_buffer": ""})
        self._engine.warm_up()
        return Loop(self._plan, self._tokenizer, self._peaks, self._engine)

    def decode(self, folder: Path, hooks: Sequence[Hook]) -> list[Exception]:
        """Runs every step and then the hooks, and returns what those raised."""
        config, lengths = self._plan.config, self._plan.prompts.lengths
        steps = config.generate_steps
        if self._second:
            steps = min(steps, config.skip_first_n_steps_for_profiler + config.profiler_steps)
        else:
            run_folder.write_file(folder / run_folder.CONFIG, to_yaml(config).encode())
        for name, text in self._engine.hlo().items():
            run_folder.write_file(folder / run_folder.HLO / f"{name}.txt", text.encode())
        window = record.Window(config.profiler_steps, config.skip_first_n_steps_for_profiler)
        profiler = Profiler(
            folder,
            window if config.profiler else None,
            options=options_from(config),
            post_process=hooks,
            describe=self._describe,
            meet=meet,
            peaks=self._peaks,
        )
        batch, longest = len(lengths), int(lengths.max())
        _log.info("Decoding %d steps", steps)
        with profiler:
            padded = batch * config.max_prefill_predict_length
            with profiler.prefill(
                batch=batch, tokens=int(lengths.sum()), cache_length=longest, padded_tokens=padded
            ) as step:
                step.result(self._pace(self._engine.prefill()))
            for index in _track(range(steps), "Decoding"):
                with profiler.generate(batch=batch, tokens=batch, cache_length=longest + index + 1) as step:
                    step.result(self._pace(self._engine.generate()))
            self.complete = True
        return profiler.hook_errors

    def _pace(self, token: jax.Array) -> jax.Array:
        """Waits, inside the step's marker, until fewer than `steps_in_flight` steps are unfinished."""
        self._launched.append(token)
        oldest = len(self._launched) - (self._plan.config.steps_in_flight or 1)
        if oldest >= 0:
            self._launched[oldest].block_until_ready()
        return token

    def _describe(self, steps: int) -> dict[str, Any]:
        if steps and (self.complete or jax.process_count() == 1):  # gathering needs every host
            tokens = multihost_utils.process_allgather(self._launched[:steps], tiled=True)
            self.tokens = np.concatenate(tokens, axis=1).tolist()
            self.text = [self._tokenizer.decode(row) for row in self.tokens]
        return {
            "workload": self._plan.workload,
            "tokens": self.tokens,
            "text": self.text,
            "command_buffers_off": self._second,
        }


def _track(items: Sequence[_Item], description: str) -> Iterable[_Item]:
    """A bar on a terminal, drawn by the loop itself: a drawing thread would take time from the steps."""
    console = Console(stderr=True)
    stride = max(len(items) // 20, 1)
    with progress.Progress(console=console, auto_refresh=False, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task(description, total=len(items))
        for done, item in enumerate(items):
            if done % stride == 0:
                bar.update(task, completed=done, refresh=True)
            yield item
