"""The host's spans: their totals, their self time, and the device's idle time that fell in each."""

import collections
import heapq
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from decode_prof import names
from decode_prof.analysis.results import Check, SpanRow
from decode_prof.analysis.timing import percentiles
from decode_prof.span_file import RankSpans, Row
from decode_prof.trace.form import Timeline, Trace

_Key = tuple[str, str]
_IN_A_STEP, _NO_SPAN = (names.IN_A_STEP, ""), (names.NO_SPAN, "")


def table(ranks: Sequence[RankSpans], traces: Mapping[int, Sequence[Trace]]) -> list[SpanRow]:
    """Over all ranks, the longest total first. `traces` are by rank."""
    groups: dict[_Key, list[tuple[Row, int]]] = collections.defaultdict(list)
    idle_ns: dict[_Key, float] = collections.defaultdict(float)
    for rank in ranks:
        rows = sorted(rank.rows, key=lambda row: (row.start_ns, -(row.end_ns or 0)))
        for row, self_ns in zip(rows, self_times(rows), strict=True):
            groups[_key(row)].append((row, self_ns))
        for trace in traces.get(rank.header.rank, ()):
            for key, time_ns in _idle(rows, trace, rank.header.epoch_offset_ns):
                idle_ns[key] += time_ns / sum(len(each[0].timelines) for each in traces.values() if each)
    found = [_row(key, mine, idle_ns[key] / 1e3 if idle_ns else None) for key, mine in groups.items()]
    found.sort(key=lambda row: -(row.total_us or 0))
    if found and idle_ns:
        found += [SpanRow(*key, device_idle_us=round(idle_ns[key] / 1e3, 3)) for key in (_IN_A_STEP, _NO_SPAN)]
    return found


def checks(ranks: Sequence[RankSpans]) -> Iterator[Check]:
    if cut := [str(rank.header.rank) for rank in ranks if not rank.closed]:
        message = f"The spans of rank {', '.join(cut)} stop early: it was killed, is still running, or could not write."
        yield Check("open_spans", "warning", message)


def _key(row: Row) -> _Key:
    return str(row.name), str(row.category)


def _row(key: _Key, spans: Sequence[tuple[Row, int]], idle_us: float | None) -> SpanRow:
    errors = sum(row.error is not None for row, _ in spans)
    times = [(row.end_ns - row.start_ns) / 1e3 for row, _ in spans if row.end_ns is not None]
    if not times:
        return SpanRow(*key, len(spans), errors)
    figures = sum(times), sum(self_ns for _, self_ns in spans) / 1e3, *percentiles(times, [50, 90, 99, 100]), idle_us
    return SpanRow(*key, len(spans), errors, *(us and round(us, 3) for us in figures))


def self_times(rows: Sequence[Row]) -> list[int]:
    """Each span's time less that in which a child of it ran, in its own lane or another. `rows` go by start."""
    own = [(row.end_ns or row.start_ns) - row.start_ns for row in rows]
    covered_until = [row.start_ns for row in rows]
    open_in: dict[int, list[int]] = collections.defaultdict(list)
    by_start: dict[tuple[int, int], int] = {}
    links = {row.parent for row in rows}
    for index, row in enumerate(rows):
        if row.end_ns is None:
            continue
        stack = open_in[row.lane]
        while stack and (rows[stack[-1]].end_ns or 0) <= row.start_ns:
            stack.pop()
        parent = stack[-1] if stack else by_start.get(row.parent) if row.parent else None
        stack.append(index)
        if (row.lane, row.start_ns) in links:
            by_start[row.lane, row.start_ns] = index
        if parent is not None:
            start_ns, end_ns = max(row.start_ns, covered_until[parent]), min(row.end_ns, rows[parent].end_ns or 0)
            if end_ns > start_ns:
                own[parent] -= end_ns - start_ns
                covered_until[parent] = end_ns
    return own


def _idle(rows: Sequence[Row], trace: Trace, epoch_offset_ns: int) -> Iterator[tuple[_Key, float]]:
    """Each moment between a device's first op and its last goes to the open span that started last."""
    if trace.epoch_ns is None or not trace.timelines:
        return
    zero_ns = trace.epoch_ns - epoch_offset_ns
    curves = [_idle_curve(timeline) for timeline in trace.timelines]
    first_ns, last_ns = min(times[0] for times, _ in curves), max(times[-1] for times, _ in curves)
    inside = [
        row for row in rows if row.end_ns and first_ns < row.end_ns - zero_ns and row.start_ns - zero_ns < last_ns
    ]
    # A step is a span too, or a request that only waits would get the idle time inside it.
    for marker in trace.markers:
        start_ns, end_ns = (zero_ns + time_ps // 1000 for time_ps in marker.host_span_ps)
        inside.append(Row(*_IN_A_STEP, start_ns, end_ns, 0))
    inside.sort(key=lambda row: row.start_ns)
    edges = sorted({first_ns, last_ns, *(at - zero_ns for row in inside for at in (row.start_ns, row.end_ns or 0))})
    idle = np.diff(sum(np.interp(edges, times, total) for times, total in curves)).tolist()
    latest: list[int] = []  # a heap of the negated indices of the spans that have started
    started = 0
    for edge, idle_ns in zip(edges, idle, strict=False):
        while started < len(inside) and inside[started].start_ns - zero_ns <= edge:
            heapq.heappush(latest, -started)
            started += 1
        while latest and (inside[-latest[0]].end_ns or 0) - zero_ns <= edge:
            heapq.heappop(latest)
        yield _key(inside[-latest[0]]) if latest else _NO_SPAN, idle_ns


def _idle_curve(timeline: Timeline) -> tuple[np.ndarray, np.ndarray]:
    """The device's idle nanoseconds so far, against the host's time."""
    reach = np.maximum.accumulate(timeline.done_ps)
    gaps = np.flatnonzero(timeline.start_ps[1:] > reach[:-1])
    borders = np.column_stack((reach[gaps], timeline.start_ps[gaps + 1]))
    so_far = np.append(0, np.diff(borders).cumsum()).repeat(2)
    times = np.concatenate((timeline.start_ps[:1], borders.ravel(), reach[-1:]))
    return (times - timeline.clock_offset_ps) / 1e3, so_far / 1e3
