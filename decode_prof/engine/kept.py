"""Weights and compiled programs that outlive a run, for the next one in the same process."""

from collections.abc import Callable, Hashable
from typing import Any

from decode_prof.model.shapes import Weights

_MOST_PROGRAMS = 32


class Kept:
    def __init__(self) -> None:
        self._weights: dict[Hashable, Weights] = {}
        self._programs: dict[Hashable, Any] = {}

    def weights(self, identity: Hashable, load: Callable[[], Weights]) -> Weights:
        if identity not in self._weights:
            self._weights.clear()  # before loading, since two models may not fit
            self._weights[identity] = load()
        return self._weights[identity]

    def program(self, identity: Hashable, compile: Callable[[], Any]) -> Any:
        self._programs[identity] = self._programs.pop(identity, None) or compile()
        if len(self._programs) > _MOST_PROGRAMS:
            del self._programs[next(iter(self._programs))]  # the one that has been unused for longest
        return self._programs[identity]
