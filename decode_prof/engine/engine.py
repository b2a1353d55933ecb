"""The compiled programs, with the state that passes from step to step."""

from typing import Any

import jax
import numpy as np
from jax.sharding import NamedSharding

from decode_prof.config.schema import Config
from decode_prof.engine.programs import Programs
from decode_prof.engine.prompts import Prompts
from decode_prof.model.cache import Cursor
from decode_prof.model.shapes import Weights
from decode_prof.model.weights import zeros


class Engine:
    """Compiles ahead of time, before any weight is allocated.

    After `load`, `prefill()` and then `generate()` launch one step each, and return its tokens without waiting.
    """

    def __init__(self, programs: Programs, config: Config) -> None:
        self._programs, self._chunks = programs, config.prefill_chunks
        self.compile({})

    def compile(self, options: dict[str, str]) -> None:
        """With XLA's options. The weights and the cache stay as they are."""

        def compiled(function: Any, arguments: tuple[object, ...]) -> Any:
            return function.lower(*arguments).compile(options or None)

        self._prefills = {length: compiled(*self._programs.prefill(length)) for length in dict.fromkeys(self._chunks)}
        self._generate = compiled(*self._programs.generate())

    def load(self, weights: Weights, prompts: Prompts) -> None:
        by_row = self._programs.by_row
        self._weights = weights
        self._cache = jax.tree.map(zeros, self._programs.cache)
        self._prompt = [
            _placed(part, by_row) for part in np.split(prompts.tokens, np.cumsum(self._chunks[:-1]), axis=1)
        ]
        self._padding = _placed(prompts.tokens.shape[1] - prompts.lengths, by_row)
        self._first_slot = _placed(np.zeros((), np.int32), self._programs.everywhere) if len(self._chunks) > 1 else None

    def prefill(self) -> jax.Array:
        """Starts the sequences afresh. What an earlier run left in the cache is masked."""
        self._slot = self._first_slot
        for chunk in self._prompt:
            self._run(self._prefills[chunk.shape[1]], chunk)
        return self._token

    def generate(self) -> jax.Array:
        self._run(self._generate, self._token)
        return self._token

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

    def _run(self, program: Any, tokens: jax.Array) -> None:
        outputs = program(self._weights, self._cache, tokens, Cursor(self._slot, self._padding))
        self._token: jax.Array = outputs[0]
        self._slot, self._cache = outputs[1:]


def _placed(array: np.ndarray, sharding: NamedSharding) -> jax.Array:
    return jax.make_array_from_callback(array.shape, sharding, lambda index: array[index or ()])
