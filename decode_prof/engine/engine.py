"""The compiled programs, with the state that passes from step to step."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import jax
import numpy as np
from jax.sharding import NamedSharding

from decode_prof.config.schema import Config
from decode_prof.engine.kept import Kept
from decode_prof.engine.programs import Programs
from decode_prof.engine.prompts import Prompts
from decode_prof.model.cache import Cursor
from decode_prof.model.shapes import Weights
from decode_prof.model.weights import zeros
from decode_prof.names import GENERATE, PREFILL, Phase
from decode_prof.spans import trace_perf, trace_scope

NO_COMMAND_BUFFERS = {"xla_gpu_enable_command_buffer": ""}  # XLA then launches each op by itself
Launching = Callable[[str, object], AbstractContextManager[object]]  # goes around a program's call


def _unmarked(name: str, arguments: object) -> AbstractContextManager[object]:
    return nullcontext()


class Engine:
    """Compiles ahead of time, before any weight is allocated.

    After `load`, `prefill()` and then `generate()` launch one step each, and return its tokens without waiting.
    """

    def __init__(self, programs: Programs, config: Config, kept: Kept) -> None:
        self._programs, self._chunks, self._kept = programs, config.prefill_chunks, kept
        self.compile({})

    def compile(self, options: dict[str, str]) -> None:
        """With XLA's options. The weights and the cache stay as they are."""

        def compiled(name: Phase, length: int, continues: bool) -> Any:
            def afresh() -> Any:
                with trace_scope("engine.compile", "compile", program=name):
                    function, arguments = self._programs.step(name, length, continues)
                    return self._programs.compile(function.lower(*arguments), options)

            return self._kept.program((self._programs.identity, name, length, continues, *options.items()), afresh)

        chunked = len(self._chunks) > 1
        self._prefills = {length: compiled(PREFILL, length, chunked) for length in dict.fromkeys(self._chunks)}
        self._generate = compiled(GENERATE, 1, True)

    @trace_perf("engine.make_cache", "compute")
    def load(self, weights: Weights, prompts: Prompts) -> None:
        by_row = self._programs.by_row
        self._weights = weights
        self._cache = jax.tree.map(zeros, self._programs.cache)
        self._prompt = [placed(part, by_row) for part in np.split(prompts.tokens, np.cumsum(self._chunks[:-1]), axis=1)]
        self._padding = placed(prompts.tokens.shape[1] - prompts.lengths, by_row)
        self._first_slot = placed(np.zeros((), np.int32), self._programs.everywhere) if len(self._chunks) > 1 else None

    def prefill(self, launching: Launching = _unmarked) -> jax.Array:
        """Starts the sequences afresh. What an earlier run left in the cache is masked."""
        self._slot = self._first_slot
        for chunk in self._prompt:
            self._run(PREFILL, self._prefills[chunk.shape[1]], chunk, launching)
        return self._token

    def generate(self, launching: Launching = _unmarked) -> jax.Array:
        self._run(GENERATE, self._generate, self._token, launching)
        return self._token

    @trace_perf("engine.warm_up", "compute")
    def warm_up(self) -> None:
        """Runs each program once, and generate also on its own outputs, so that all first-call costs are paid."""
        self.prefill()
        self.generate()
        self.generate().block_until_ready()

    def scratch_bytes(self) -> int:
        """What the hungriest program needs on a device, besides its arguments."""
        analyses = [program.memory_analysis() for program in (*self._prefills.values(), self._generate)]
        return max((analysis.temp_size_in_bytes for analysis in analyses if analysis), default=0)

    def hlo(self) -> dict[str, str]:
        names = dict(zip(("prefill", "prefill_last_chunk"), self._prefills.values(), strict=False))
        return {name: program.as_text() or "" for name, program in (names | {"generate": self._generate}).items()}

    def _run(self, name: str, program: Any, tokens: jax.Array, launching: Launching) -> None:
        arguments = self._weights, self._cache, tokens, Cursor(self._slot, self._padding)
        with launching(name, arguments):
            outputs = program(*arguments)
        self._token: jax.Array = outputs[0]
        self._slot, self._cache = outputs[1:]


def placed(array: np.ndarray, sharding: NamedSharding) -> jax.Array:
    return jax.make_array_from_callback(array.shape, sharding, lambda index: array[index or ()])
