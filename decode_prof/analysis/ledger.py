"""Sums op events by step, device and op. Everything after this works on small tables."""

import collections
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from decode_prof import names
from decode_prof.analysis import shares
from decode_prof.names import Phase
from decode_prof.trace.form import Capture, Ints, Marker, Op, Timeline, Trace

_NEVER = 2**62


@dataclass(frozen=True)
class Work:
    """What one device did for one step."""

    host: str
    device: str
    events: int
    busy_ps: int
    exposed_comm_ps: int
    start_ps: int  # when it was free for this step and the step had been launched
    end_ps: int


@dataclass
class Step:
    """A marked step, across hosts. All ops outside the marked steps form one more, of the phase `other`."""

    capture: str
    marker: Marker
    work: list[Work] = field(default_factory=list)

    @property
    def phase(self) -> Phase:
        return self.marker.phase


@dataclass
class OpTotals:
    op: Op
    first_ps: int  # when it first ran
    count: int = 0
    total_ps: int = 0
    self_ps: int = 0
    # Summed over steps, for one device that took part in each:
    share_ps: float = 0
    calls: float = 0


@dataclass(frozen=True)
class Ledger:
    steps: list[Step]
    ops: dict[Phase, list[OpTotals]]


def build(captures: Sequence[Capture]) -> Ledger:
    other = Step("", Marker(names.OTHER, 0))
    steps: list[Step] = []
    entries = []
    for capture in captures:
        known: dict[tuple[Phase, int], Step] = {}
        for host, trace in capture.hosts.items():
            own_steps = [*_steps(trace, capture.name, known), other]  # so that NO_MARKER picks `other`
            rank = shares.ranks(trace.ops)
            for timeline in trace.timelines:
                share = shares.shares_ps(timeline, rank)
                _add_work(own_steps, host, trace, timeline, share)
                entries.append((trace, timeline, share, own_steps))
        steps += known.values()
    totals: dict[Phase, dict[tuple[str, str, str], OpTotals]] = collections.defaultdict(dict)
    for entry in entries:
        _add_ops(totals, *entry)
    return Ledger(steps + [other] * bool(other.work), {phase: list(ops.values()) for phase, ops in totals.items()})


def _steps(trace: Trace, capture: str, known: dict[tuple[Phase, int], Step]) -> list[Step]:
    """Hosts see the same steps. Those without numbers are matched by their turn within the phase."""
    numbers = [(marker.phase, marker.step) for marker in trace.markers]
    numbered = len(set(numbers)) == len(numbers) and all(number is not None for _, number in numbers)
    turns: collections.Counter[Phase] = collections.Counter()
    steps = []
    for marker in trace.markers:
        number = marker.step if numbered and marker.step is not None else turns[marker.phase]
        steps.append(known.setdefault((marker.phase, number), Step(capture, marker)))
        turns[marker.phase] += 1
    return steps


def _reduce(operation: np.ufunc, initial: int, size: int, index: Ints, values: Ints | int) -> Ints:
    result = np.full(size, initial, np.int64)
    operation.at(result, index, values)
    return result


def _add_work(steps: list[Step], host: str, trace: Trace, timeline: Timeline, share: Ints) -> None:
    size, marker = len(steps), timeline.marker.astype(np.intp) % len(steps)
    events = np.bincount(marker, minlength=size)
    busy = _reduce(np.add, 0, size, marker, share)
    collective = np.array([op.category == "collective" for op in trace.ops])[timeline.op]
    exposed = _reduce(np.add, 0, size, marker[collective], share[collective])
    first = _reduce(np.minimum, _NEVER, size, marker, np.arange(len(marker)))
    end = _reduce(np.maximum, -_NEVER, size, marker, timeline.done_ps)
    reach = np.maximum.accumulate(timeline.done_ps)
    for index in np.flatnonzero(events).tolist():
        start_ps = int(timeline.start_ps[first[index]])
        # Before a device's first op, nothing says whether it was idle or still busy with untraced work.
        if first[index] and steps[index].phase != names.OTHER:
            start_ps = max(int(reach[first[index] - 1]), min(start_ps, trace.markers[index].start_ps))
        work = Work(
            host, timeline.device, int(events[index]), int(busy[index]), int(exposed[index]), start_ps, int(end[index])
        )
        steps[index].work.append(work)


def _add_ops(
    totals: dict[Phase, dict[tuple[str, str, str], OpTotals]],
    trace: Trace,
    timeline: Timeline,
    share: Ints,
    steps: list[Step],
) -> None:
    offset = np.array([names.PHASES.index(step.phase) * len(trace.ops) for step in steps])
    key, size = offset[timeline.marker] + timeline.op, len(names.PHASES) * len(trace.ops)
    weight = np.array([1 / max(len(step.work), 1) for step in steps])[timeline.marker]
    count = np.bincount(key, minlength=size)
    used = np.flatnonzero(count)
    columns = (
        _reduce(np.minimum, _NEVER, size, key, timeline.start_ps),
        count,
        _reduce(np.add, 0, size, key, timeline.duration_ps),
        _reduce(np.add, 0, size, key, timeline.self_ps),
        np.bincount(key, share * weight, size),
        np.bincount(key, weight, size),
    )
    for index, first_ps, events, total_ps, self_ps, share_ps, calls in zip(
        used.tolist(), *(column[used].tolist() for column in columns), strict=True
    ):
        op = trace.ops[index % len(trace.ops)]
        row = totals[names.PHASES[index // len(trace.ops)]].setdefault(op.key, OpTotals(op, first_ps))
        row.count += events
        row.total_ps += total_ps
        row.self_ps += self_ps
        row.share_ps += share_ps
        row.calls += calls
