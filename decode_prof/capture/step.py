"""One step of the loop: its marker, the markers inside it, and its end."""

import contextlib
import operator
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Any, TypeVar

import jax

from decode_prof import names, record, spans
from decode_prof.capture.clock import StepClock
from decode_prof.capture.tracers import Tracer

_Outputs = TypeVar("_Outputs")
_SHAPES_SHOWN = 8  # kinds of array in a marker. The run record has every argument


class Shapes:
    """The distinct arguments with which each program was launched."""

    def __init__(self) -> None:
        self.launches: list[record.Launch] = []
        self._texts: dict[object, str] = {}

    def note(self, program: str, arguments: object) -> str:
        leaves, structure = jax.tree.flatten(arguments)
        types = tuple([leaf.aval if isinstance(leaf, jax.Array) else _type(leaf) for leaf in leaves])
        if (key := (program, structure, types)) not in self._texts:
            named = {jax.tree_util.keystr(path): _type(leaf) for path, leaf in jax.tree.leaves_with_path(arguments)}
            self.launches.append(record.Launch(program, named))
            kinds = list(dict.fromkeys(reversed(named.values())))  # tokens usually come after the many weights
            self._texts[key] = " ".join(kinds[:_SHAPES_SHOWN][::-1]).replace(",", "x")
        return self._texts[key]


def _type(leaf: Any) -> str:
    if hasattr(leaf, "shape") and hasattr(leaf, "dtype"):
        return f"{leaf.dtype}[{','.join(map(str, leaf.shape))}]"
    return type(leaf).__name__


class Step:
    """`tracer` is None outside a window, and so is `shapes` unless they are wanted."""

    def __init__(self, entry: record.Step, clock: StepClock, tracer: Tracer | None, shapes: Shapes | None) -> None:
        self.entry, self._clock, self._tracer, self._shapes = entry, clock, tracer, shapes
        self.marker: Any = None
        self._timing = clock.launch(entry)

    def result(self, outputs: _Outputs) -> _Outputs:
        """Names the outputs that mark the step's end, and returns them without waiting."""
        self._clock.finish(self._timing, [leaf for leaf in jax.tree.leaves(outputs) if isinstance(leaf, jax.Array)])
        return outputs

    def forward(self) -> AbstractContextManager[None]:
        """Marks the forward pass."""
        return self._part(names.FORWARD, {})

    def sample(self) -> AbstractContextManager[None]:
        """Marks sampling."""
        return self._part(names.SAMPLE, {})

    def launch(
        self, program: str, arguments: object = None, *, batch: int | None = None, padded_batch: int | None = None
    ) -> AbstractContextManager[None]:
        """Marks the call of a compiled program. `arguments` are what it is called with, for `profile_shapes`."""
        sizes = whole_numbers({"batch": batch, "padded_batch": padded_batch})
        if fresh := {name: size for name, size in sizes.items() if getattr(self.entry, name) is None}:
            for name, size in fresh.items():
                setattr(self.entry, name, size)
            if hasattr(self.marker, "set_metadata"):
                self.marker.set_metadata(**fresh)
        details: dict[str, object] = {"program": program, **sizes}
        if self._shapes and self._tracer and arguments is not None:
            details["shapes"] = self._shapes.note(str(program), arguments)
        return self._part(names.LAUNCH, details)

    @contextlib.contextmanager
    def _part(self, name: str, details: dict[str, object]) -> Iterator[None]:
        marker = self._tracer.mark(name, details) if self._tracer else spans.NOTHING
        with spans.trace_scope(name, names.STEP, details), marker:
            yield


def whole_numbers(details: Mapping[str, Any]) -> dict[str, int]:
    """The details that the tables use. A device's array is left out, since reading it would wait for the device."""
    known = {}
    for name in names.DETAILS:
        if not isinstance(value := details.get(name), jax.Array | None):
            with contextlib.suppress(TypeError, ValueError, OverflowError):
                known[name] = round(value) if isinstance(value, float) else operator.index(value)
    return {name: value for name, value in known.items() if abs(value) < 2**63}
