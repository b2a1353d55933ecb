"""From the traced steps of a shortened model to the time of each op for one layer."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from decode_prof import names
from decode_prof.analysis.profile import Account
from decode_prof.analysis.results import Breakdown, Floats, Leaf
from decode_prof.errors import CaptureError
from decode_prof.timings import ops
from decode_prof.timings.ops import Samples

_OPS = (ops.EMBED, *ops.OF_A_LAYER, *ops.HEAD, ops.ALL_REDUCE)
_NO_SCOPE, _NO_OP = 2 * len(_OPS), 2 * len(_OPS) + 1  # the second is a layer's own, such as the loop around it
_MOST_UNKNOWN = 0.25  # of the ops' time


@dataclass(frozen=True)
class Traced:
    ops_ms: Floats  # [steps, the first layer and all else, _OPS]
    device_ms: float  # from a step's first op to the end of its last
    wall_ms: float


def by_op(breakdown: Breakdown) -> Floats:
    slots = np.array([_slot(leaf) for leaf in breakdown.leaves])
    sums = [np.bincount(slots, breakdown.of_step(step)[0], _NO_OP + 1) for step in range(len(breakdown.steps))]
    times_ms = np.array(sums) / 1e3
    if (unknown := times_ms[:, _NO_SCOPE].sum() / times_ms.sum()) > _MOST_UNKNOWN:
        raise CaptureError(f"{unknown:.0%} of a step's time is in ops with no scope.")
    return times_ms[:, :_NO_SCOPE].reshape(len(sums), 2, -1)


def device_ms(account: Account) -> float:
    spans_ps = [
        int(booked.timeline.done_ps[mine].max() - booked.timeline.start_ps[mine].min())
        for booked in account.book.booked
        for marker in range(len(booked.trace.markers))
        if (mine := booked.timeline.marker == marker).any()
    ]
    return statistics.median(spans_ps) / 1e9


def _slot(leaf: Leaf) -> int:
    root, *inner = leaf.scope
    if not names.NUMBER.search(root):
        return len(_OPS) + _OPS.index(root) if root in (ops.EMBED, *ops.HEAD) else _NO_SCOPE
    op = ops.ALL_REDUCE if leaf.op.category == "collective" else "/".join(inner[:2])
    op = ops.MERGED.get(op, "mlp/up" if op == "mlp" else op)  # the loop over a mixture's experts
    return len(_OPS) * (root != "layer_0") + _OPS.index(op) if op in _OPS else _NO_OP


def per_layer(seen: Traced, walls_ms: Sequence[float], layers: int, on_cpu: bool) -> Samples:
    """`walls_ms` are of untraced steps. The pauses between ops, and the ops with no scope, are spread over the rest.

    Tracing and other work slow a CPU's ops, so there they are scaled to the untraced steps.
    """
    device_ms = seen.device_ms * (statistics.median(walls_ms) / seen.wall_ms if on_cpu else 1)
    scaled = seen.ops_ms * device_ms / np.median(seen.ops_ms, axis=0).sum()
    inside = np.array([op in ops.OF_A_LAYER or op == ops.ALL_REDUCE for op in _OPS])
    first, rest = scaled[:, 0], scaled[:, 1]
    times = np.where(inside, rest / (layers - 1), rest) if layers > 1 else first + rest
    # The first layer also pays for what a step does once, such as RoPE's table and the first touch of its memory.
    once = np.median(first - times, axis=0)[inside].sum()
    if once > 0:
        times[:, _OPS.index(ops.EMBED)] += once
    else:
        times = np.where(inside, (first + rest) / layers, rest)
    host_ms = max(statistics.median(walls_ms) - device_ms, 0) / statistics.median(walls_ms) * np.array(walls_ms)
    return dict(zip(_OPS, times.T.tolist(), strict=True)) | {ops.HOST: host_ms.tolist()}
