"""The measured times of one model on one device, and what each op's time is looked up by."""

from dataclasses import dataclass, field

from decode_prof.timings import curves, ops
from decode_prof.timings.curves import Estimate, Point
from decode_prof.timings.ops import Call


@dataclass(frozen=True)
class Tables:
    """For one degree of tensor parallelism. An op that was not measured has no entry."""

    # With the number of sequences in the call, if it is known: on CPU, a lone one has its weights in another layout.
    by_tokens: dict[str, list[tuple[int | None, int, float]]] = field(default_factory=dict)
    by_batch: dict[str, list[tuple[int, float]]] = field(default_factory=dict)
    attention: list[tuple[Call, float]] = field(default_factory=list)
    all_reduce: list[tuple[int, float]] = field(default_factory=list)  # by bytes, unless it was timed in a step

    def of(self, op: str, call: Call, reduced_bytes: int) -> Estimate | None:
        points: list[Point]
        if op == ops.CORE:
            points = [(_attended(each), ms) for each, ms in self.attention if each.phase == call.phase]
            return curves.estimate(points, _attended(call), (1, 2, 1)) if points else None
        if rows := self.by_tokens.get(op):
            alike = [(tokens, ms) for batch, tokens, ms in rows if batch is None or (batch == 1) == (call.batch == 1)]
            curve, size = alike or [row[1:] for row in rows], call.tokens
        elif op == ops.ALL_REDUCE:
            curve, size = self.all_reduce, reduced_bytes
        else:
            curve, size = self.by_batch.get(op, []), call.batch
        return curves.estimate((((each,), ms) for each, ms in curve), (size,), (1,)) if curve else None


def _attended(call: Call) -> tuple[float, ...]:
    """The work of attention is the product of these, with the second squared."""
    return call.batch, call.length, call.context / call.length
