"""The time of each step and of each device in it."""

import collections
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from decode_prof import names, record
from decode_prof.analysis.ledger import Step, Work
from decode_prof.analysis.results import StepRow
from decode_prof.names import Phase


@dataclass
class TimedStep:
    """A traced step with ops in it."""

    step: Step
    wall_ps: int

    def mean_us(self, field: str) -> float:
        return microseconds(sum(getattr(work, field) for work in self.step.work) / len(self.step.work))


def microseconds(picoseconds: float) -> float:
    return round(picoseconds) / 1e6


def time_steps(steps: Sequence[Step], run: record.RunRecord | None) -> list[TimedStep]:
    recorded = {(step.capture, step.phase, step.step): (step.wall_ns or 0) * 1000 for step in run.steps} if run else {}
    marked = [
        TimedStep(step, recorded.get((step.capture, step.phase, step.marker.step or 0)) or _span_ps(step.work))
        for step in steps
        if step.work and step.phase != names.OTHER
    ]
    _make_room(marked)
    # Among marked steps, the other ops lie scattered, and the gaps between them belong to those steps.
    other = [step for step in steps if step.phase == names.OTHER]
    return marked + [TimedStep(step, _busiest_ps(step) if marked else _span_ps(step.work)) for step in other]


def _busiest_ps(step: Step) -> int:
    return max(work.busy_ps for work in step.work)


def _span_ps(work: Sequence[Work]) -> int:
    """A step is over when its last device finishes, as was the one before. Only one host's devices share a clock."""
    hosts = collections.defaultdict(list)
    for each in work:
        hosts[each.host].append(each)
    return max(
        max(
            *(each.end_ps - each.start_ps for each in mine), max(w.end_ps for w in mine) - max(w.start_ps for w in mine)
        )
        for mine in hosts.values()
    )


def _make_room(steps: Sequence[TimedStep]) -> None:
    """A step cannot be shorter than its ops.

    Where one seems to be, the end of the step before was seen late or overlapped it, so the border moves back.
    """
    owed_ps = 0
    for timed in reversed(steps):
        wall_ps = timed.wall_ps - owed_ps
        timed.wall_ps = max(wall_ps, _busiest_ps(timed.step))
        owed_ps = timed.wall_ps - wall_ps


def step_rows(steps: Sequence[Step], timed: Sequence[TimedStep], run: record.RunRecord | None) -> list[StepRow]:
    by_step = {each.step.index: each for each in timed}
    marked = [step for step in steps if step.phase != names.OTHER]
    numbers = _numbers(steps)
    # `other` counts as a step only in a trace that has no markers.
    rows = [_traced_row(step, numbers[step.index], by_step.get(step.index)) for step in marked or steps]
    if run is None:
        return rows
    traced = {(row.phase, row.step): row for row in rows if row.wall_us is not None}
    return [traced.get((step.phase, step.step)) or _recorded_row(step) for step in run.steps]


def traced_rows(steps: Sequence[Step], timed: Sequence[TimedStep]) -> list[StepRow]:
    numbers = _numbers(steps)
    return [_traced_row(each.step, numbers[each.step.index], each) for each in timed]


def _numbers(steps: Sequence[Step]) -> dict[int, int | None]:
    """Each step's own number, or else its turn within its phase."""
    turns: collections.Counter[Phase] = collections.Counter()
    numbers = {}
    for step in steps:
        unnumbered = step.marker.step is None and step.phase != names.OTHER
        numbers[step.index] = turns[step.phase] if unnumbered else step.marker.step
        turns[step.phase] += 1
    return numbers


def _traced_row(step: Step, number: int | None, timed: TimedStep | None) -> StepRow:
    wall_us, busy_us = (microseconds(timed.wall_ps), timed.mean_us("busy_ps")) if timed else (None, None)
    return StepRow(
        phase=step.phase,
        step=number,
        traced=True,
        wall_us=wall_us,
        busy_us=busy_us,
        idle_us=None if wall_us is None or busy_us is None else round(wall_us - busy_us, 6),
        exposed_comm_us=timed.mean_us("exposed_comm_ps") if timed else None,
        waiting_us=timed.mean_us("waiting_ps") if timed else None,
        batch=step.marker.batch,
        tokens=step.marker.tokens,
        cache_length=step.marker.cache_length,
        devices=len(step.work),
        skew_us=spread(microseconds(work.busy_ps - work.exposed_comm_ps) for work in step.work),
    )


def _recorded_row(step: record.Step) -> StepRow:
    return StepRow(
        phase=step.phase,
        step=step.step,
        traced=step.capture is not None,
        wall_us=None if step.wall_ns is None else step.wall_ns / 1000,
        batch=step.batch,
        tokens=step.tokens,
        cache_length=step.cache_length,
    )


def percentiles(values: Sequence[float], points: Sequence[float]) -> list[float]:
    """As np.percentile, whose first call spends 20 ms on imports."""
    found: list[float] = np.interp(points, np.linspace(0, 100, len(values)), np.sort(values)).tolist()
    return found


def spread(values: Iterable[float]) -> float | None:
    listed = list(values)
    return round(max(listed) - min(listed), 6) if len(listed) > 1 else None
