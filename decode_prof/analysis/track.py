"""Rows for a timeline: each device's scopes and ops, and the host's steps and spans."""

import collections
import heapq
from collections.abc import Iterable, Iterator, Sequence

import msgspec
import numpy as np

from decode_prof import names
from decode_prof.analysis.ledger import Booked
from decode_prof.analysis.placing import Placing
from decode_prof.span_file import RankSpans, Row
from decode_prof.trace.form import Span, Trace

_DEPTH = 4


def layers(placing: Placing, booked: Booked) -> Iterator[Span]:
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
    ops = placing.ops_of(slots)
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


def ops(placing: Placing, booked: Booked) -> list[list[Span]]:
    """On the host's clock, in as many rows as it takes for none to overlap."""
    timeline, trace = booked.timeline, booked.trace
    slots, first = np.unique(booked.slot, return_index=True)
    indices = placing.ops_of(slots)
    args = {
        slot: {"scope": "/".join(placing.label(index, slot)), "program": trace.ops[op].program}
        for slot, index, op in zip(slots.tolist(), indices, timeline.op[first].tolist(), strict=True)
    }
    columns = timeline.op, booked.slot, timeline.start_ps - timeline.clock_offset_ps, timeline.duration_ps
    return _packed(
        [Span(trace.ops[op].name, start_ps, duration_ps, args[slot], trace.ops[op].category)]
        for op, slot, start_ps, duration_ps in zip(*(column.tolist() for column in columns), strict=True)
    )


def steps(trace: Trace) -> list[list[Span]]:
    found = []
    for marker in trace.markers:
        details = {name: value for name in (names.STEP, *names.DETAILS) if (value := getattr(marker, name)) is not None}
        start_ps, end_ps = marker.host_span_ps
        found.append([Span(marker.phase, start_ps, end_ps - start_ps, details, names.STEP)])
    return _packed(found)


def host(rank: RankSpans, rows: Iterable[Row], epoch_ns: int) -> dict[str, list[Span]]:
    """A row for each thread, with times from `epoch_ns`. Tasks share rows, as far as they do not overlap."""
    lanes = collections.defaultdict(list)
    for row in sorted(rows, key=lambda row: (row.start_ns, -(row.end_ns or 0))):
        args = (row.args or {}) | ({"exception": row.error} if row.error else {})
        start_ns, duration_ns = (
            row.start_ns + rank.header.epoch_offset_ns - epoch_ns,
            (row.end_ns or row.start_ns) - row.start_ns,
        )
        lanes[row.lane].append(Span(str(row.name), 1000 * start_ns, 1000 * duration_ns, args, str(row.category)))
    threads = [lane for lane in lanes if lane > 0]
    named = {f"{number}: {rank.threads.get(lane, 'thread')}": lanes[lane] for number, lane in enumerate(threads)}
    nests = [nest for lane, spans in lanes.items() if lane <= 0 for nest in _nests(spans)]
    nests.sort(key=lambda nest: nest[0].start_ps)
    return named | {f"tasks {number}": spans for number, spans in enumerate(_packed(nests))}


def during(rank: RankSpans, trace: Trace) -> dict[str, list[Span]]:
    """The user's spans that reach into the trace, cut to it. The markers inside steps are in it already."""
    if trace.epoch_ns is None:
        return {}
    ends_ps = [int(each.done_ps.max()) - each.clock_offset_ps for each in trace.timelines]
    first_ns = trace.epoch_ns - rank.header.epoch_offset_ns
    last_ns = first_ns + max([0, *ends_ps, *(marker.host_span_ps[1] for marker in trace.markers)]) // 1000
    rows = (
        msgspec.structs.replace(
            row, start_ns=max(row.start_ns, first_ns), end_ns=row.end_ns and min(row.end_ns, last_ns)
        )
        for row in rank.rows
        if row.start_ns < last_ns and (row.end_ns or row.start_ns) > first_ns and row.category != names.STEP
    )
    return host(rank, rows, trace.epoch_ns)


def _nests(spans: Sequence[Span]) -> list[list[Span]]:
    nests: list[list[Span]] = []
    for span in spans:
        if not nests or span.start_ps >= _end_ps(nests[-1]):
            nests.append([])
        nests[-1].append(span)
    return nests


def _end_ps(nest: Sequence[Span]) -> int:
    return nest[0].start_ps + nest[0].duration_ps


def _packed(nests: Iterable[list[Span]]) -> list[list[Span]]:
    """Each nest, of which the first span holds the rest, goes into the first row that is free at its start."""
    rows: list[list[Span]] = []
    busy: list[tuple[int, int]] = []
    free: list[int] = []
    for nest in nests:
        while busy and busy[0][0] <= nest[0].start_ps:
            heapq.heappush(free, heapq.heappop(busy)[1])
        if not free:
            free.append(len(rows))
            rows.append([])
        row = heapq.heappop(free)
        rows[row] += nest
        heapq.heappush(busy, (_end_ps(nest), row))
    return rows
