"""Sums op events by step, device and op. Everything after this works on small tables."""

import collections
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from decode_prof import names
from decode_prof.analysis import shares
from decode_prof.analysis.placing import Placing
from decode_prof.names import Phase
from decode_prof.trace.form import Capture, Ints, Marker, Timeline, Trace

_NEVER = 2**62
_LONG_GAP_PS = 50_000_000  # a device that has its next op at hand never pauses as long


@dataclass(frozen=True)
class Work:
    """What one device did for one step."""

    host: str
    device: str
    start_ps: int  # when it was free for this step and the step had been launched
    end_ps: int
    events: int
    busy_ps: int
    exposed_comm_ps: int
    waiting_ps: int


@dataclass
class Step:
    """A marked step, across hosts. All ops outside the marked steps form one more, of the phase `other`."""

    capture: str
    marker: Marker
    index: int
    work: list[Work] = field(default_factory=list)

    @property
    def phase(self) -> Phase:
        return self.marker.phase


class Totals:
    """Sums for each phase and slot."""

    def __init__(self, slots: int) -> None:
        shape = len(names.PHASES), slots
        self.count, self.total_ps, self.self_ps = np.zeros((3, *shape), np.int64)
        self.first_ps = np.zeros(shape, np.int64)  # when it first ran, on the first device that ran it
        self.share_ps, self.calls = np.zeros((2, *shape))  # over the steps, for one device that took part in each

    def add(self, booked: "Booked", steps: Sequence[Step]) -> None:
        timeline, shape, size = booked.timeline, self.count.shape, self.count.size
        phase = np.array([names.PHASES.index(steps[index].phase) for index in booked.steps.tolist()])
        key = (phase * shape[1])[timeline.marker] + booked.slot
        weight = booked.weights(steps)[timeline.marker]
        first_ps = _reduce(np.minimum, _NEVER, size, key, timeline.start_ps).reshape(shape)
        np.copyto(self.first_ps, first_ps, where=self.count == 0)
        self.count += np.bincount(key, minlength=size).reshape(shape)
        self.total_ps += _reduce(np.add, 0, size, key, timeline.duration_ps).reshape(shape)
        self.self_ps += _reduce(np.add, 0, size, key, timeline.self_ps).reshape(shape)
        self.share_ps += np.bincount(key, booked.share_ps * weight, size).reshape(shape)
        self.calls += np.bincount(key, weight, size).reshape(shape)


@dataclass(frozen=True)
class Booked:
    """A device's events, with the slot and the share of each."""

    host: str
    trace: Trace
    timeline: Timeline
    slot: Ints
    share_ps: Ints
    steps: Ints  # for each marker, and last for NO_MARKER: the index of its step

    def weights(self, steps: Sequence[Step]) -> NDArray[np.float64]:
        return np.array([1 / max(len(steps[index].work), 1) for index in self.steps.tolist()])


class Ledger:
    def __init__(self, captures: Sequence[Capture], placing: Placing) -> None:
        other = Step("", Marker(names.OTHER, 0), 0)
        self._steps = [other]
        self.booked: list[Booked] = []
        for capture in captures:
            known: dict[tuple[Phase, int], int] = {}
            for host, trace in capture.hosts.items():
                indices = [*_steps(trace, capture.name, known, self._steps), 0]  # so that NO_MARKER picks `other`
                rank = shares.ranks(trace.ops)
                for timeline, slot in zip(trace.timelines, placing.slots(trace), strict=True):
                    share = shares.shares_ps(timeline, rank)
                    _add_work([self._steps[index] for index in indices], host, trace, timeline, share)
                    self.booked.append(Booked(host, trace, timeline, slot, share, np.array(indices)))
        self.steps = self._steps[1:] + [other] * bool(other.work)
        self.totals = Totals(int(placing.first_slot[-1]))
        for booked in self.booked:
            self.totals.add(booked, self._steps)

    def of_step(self, step: Step) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Each slot's picoseconds and calls in one step, on one device that took part."""
        bounds, slot, share_ps = self._by_step
        mine, size = slice(*bounds[step.index : step.index + 2]), self.totals.count.shape[1]
        devices = len(step.work)
        return np.bincount(slot[mine], share_ps[mine], size) / devices, np.bincount(slot[mine], None, size) / devices

    @functools.cached_property
    def _by_step(self) -> tuple[Ints, Ints, Ints]:
        columns = ((each.steps[each.timeline.marker], each.slot, each.share_ps) for each in self.booked)
        step, slot, share_ps = map(np.concatenate, zip(*columns, strict=True))
        order = step.argsort(kind="stable")
        return step[order].searchsorted(np.arange(len(self._steps) + 1)), slot[order], share_ps[order]


def _steps(trace: Trace, capture: str, known: dict[tuple[Phase, int], int], steps: list[Step]) -> Iterator[int]:
    """Each marker's index in `steps`. Hosts see the same steps; those without numbers are matched by their turn."""
    numbers = [(marker.phase, marker.step) for marker in trace.markers]
    numbered = len(set(numbers)) == len(numbers) and all(number is not None for _, number in numbers)
    turns: collections.Counter[Phase] = collections.Counter()
    for marker in trace.markers:
        number = marker.step if numbered and marker.step is not None else turns[marker.phase]
        turns[marker.phase] += 1
        if (index := known.setdefault((marker.phase, number), len(steps))) == len(steps):
            steps.append(Step(capture, marker, index))
        yield index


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
    waiting = _waiting_ps(timeline, marker, reach, size)
    for index in np.flatnonzero(events).tolist():
        start_ps = int(timeline.start_ps[first[index]])
        # Before a device's first op, nothing says whether it was idle or still busy with untraced work.
        if first[index] and steps[index].phase != names.OTHER:
            start_ps = max(int(reach[first[index] - 1]), min(start_ps, trace.markers[index].start_ps))
        sums = (int(column[index]) for column in (end, events, busy, exposed, waiting))
        steps[index].work.append(Work(host, timeline.device, start_ps, *sums))


def _waiting_ps(timeline: Timeline, marker: Ints, reach: Ints, size: int) -> Ints:
    """The long gaps, each under the step whose op ended it."""
    gap_ps = timeline.start_ps[1:] - reach[:-1]
    long = np.flatnonzero(gap_ps > _LONG_GAP_PS)
    return _reduce(np.add, 0, size, marker[long + 1], gap_ps[long])
