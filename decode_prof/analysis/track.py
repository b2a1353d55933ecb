"""The scope tree laid out along each device's timeline."""

from collections.abc import Iterator

import numpy as np

from decode_prof import names
from decode_prof.analysis.ledger import Booked
from decode_prof.analysis.placing import Placing
from decode_prof.trace.form import Span

_DEPTH = 4


def spans(placing: Placing, booked: Booked) -> Iterator[Span]:
    """Nested spans: the steps, and under each every stretch of ops in one scope.

    Where ops overlap, each is drawn until the next starts. Loops are left out, since their bodies are drawn.
    """
    timeline, trace = booked.timeline, booked.trace
    rows = np.flatnonzero(np.array([op.category != "control" for op in trace.ops])[timeline.op])
    if not len(rows):
        return
    start_ps, marker = timeline.start_ps[rows], timeline.marker[rows]
    end_ps = np.minimum(np.maximum.accumulate(timeline.done_ps[rows]), np.append(start_ps[1:], np.iinfo(np.int64).max))
    slots, slot = np.unique(booked.slot[rows], return_inverse=True)
    ops = (placing.first_slot.searchsorted(slots, "right") - 1).tolist()
    paths = [placing.label(op, each) or (names.UNATTRIBUTED,) for op, each in zip(ops, slots.tolist(), strict=True)]
    steps = [f"step {each.step} of {each.phase}" for each in trace.markers] + [names.OTHER]
    opens = np.append(True, marker[1:] != marker[:-1])
    labels, label = steps, marker
    for depth in range(_DEPTH + 1):
        firsts = np.flatnonzero(opens)
        ends = end_ps[np.append(firsts[1:], len(rows)) - 1]
        for name, start, end in zip(label[firsts].tolist(), start_ps[firsts].tolist(), ends.tolist(), strict=True):
            if labels[name] and end > start:
                yield Span(labels[name], start, end - start)
        codes: dict[str, int] = {}
        label = np.array([codes.setdefault("".join(path[depth : depth + 1]), len(codes)) for path in paths])[slot]
        labels = list(codes)
        opens = opens | np.append(True, label[1:] != label[:-1])
