"""Divides a device's busy time among its ops, so that no moment counts twice."""

from collections.abc import Sequence

import numpy as np

from decode_prof.trace.form import Ints, Op, Timeline

# Where ops overlap, the moment goes to those of the lowest rank, in equal parts.
_COMPUTE, _COLLECTIVE, _BACKGROUND, _HANDED_OVER, _CONTAINER = range(5)


def ranks(ops: Sequence[Op]) -> Ints:
    by_category = {"collective": _COLLECTIVE, "copy": _BACKGROUND, "control": _CONTAINER}
    return np.array([_BACKGROUND if op.offloaded else by_category.get(op.category, _COMPUTE) for op in ops], np.int8)


def shares_ps(timeline: Timeline, op_rank: Ints) -> Ints:
    """Each event's part of the time in which the device was busy."""
    start, done = timeline.start_ps, timeline.done_ps
    reach = np.maximum.accumulate(done)
    overlaps_earlier = np.append(False, start[1:] < reach[:-1])
    share = done - start
    if not overlaps_earlier.any():
        return share
    busy_ps = reach[-1] - start[0] - (start[1:] - reach[:-1]).clip(0).sum()
    if timeline.self_ps.sum() == busy_ps and (share == timeline.duration_ps).all():
        return timeline.self_ps  # one core, on which ops only nest
    rows = np.flatnonzero(overlaps_earlier | np.append(overlaps_earlier[1:], False))
    start, done, end = start[rows], done[rows], start[rows] + timeline.duration_ps[rows]
    rank = np.where(timeline.self_ps[rows] < end - start, _CONTAINER, op_rank[timeline.op[rows]])
    late = np.flatnonzero(done > end)
    parts = _sweep(
        np.append(start, end[late]), np.append(end, done[late]), np.append(rank, rank[late].clip(_HANDED_OVER))
    )
    share[rows] = parts[: len(rows)]
    share[rows[late]] += parts[len(rows) :]
    return share


def _sweep(start: Ints, end: Ints, rank: Ints) -> Ints:
    edges = np.append(start, end)
    order = edges.argsort(kind="stable")
    position = np.empty_like(order)
    position[order] = np.arange(len(order))
    opens, closes = position[: len(start)], position[len(start) :]
    unclaimed = np.diff(edges[order])
    share = np.zeros(len(start), np.int64)
    for level in np.flatnonzero(np.bincount(rank)):
        mine = np.flatnonzero(rank == level)
        change = np.zeros(len(order), np.int32)
        change[opens[mine]], change[closes[mine]] = 1, -1
        running = change.cumsum()[:-1]
        each = np.append(0, np.where(running > 0, unclaimed // running.clip(1), 0).cumsum())
        share[mine] = each[closes[mine]] - each[opens[mine]]
        unclaimed[running > 0] = 0
    return share
