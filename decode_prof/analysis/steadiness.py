"""Whether the traced steps stand for the rest, and which steps do."""

import itertools
import statistics
from collections.abc import Iterator, Sequence

import numpy as np

from decode_prof import names
from decode_prof.analysis.results import Check, StepRow
from decode_prof.analysis.timing import percentiles
from decode_prof.names import Phase
from decode_prof.units import duration

_DIFFERENT = 1.1  # the ratio of medians above which two groups of steps differ, if their spreads also say so
_OUTLIER = 3  # times the median
_ENOUGH = 4  # steps in a group
_WARMING = "If they were still warming up, skip_first_n_steps_for_profiler traces later ones."
_SLOW_LAUNCHES = "Tracing slows launches and so adds to [idle]. The headline, utilisation and findings leave that out."


def usual(steps: Sequence[StepRow], phase: Phase, device_kind: str) -> list[StepRow]:
    """The steps of a phase that its headline is taken over.

    An accelerator's tracer slows every launch, and leaves nothing in flight for the step after a window.
    """
    clean = [step for step in _apart_from_windows(steps) if step.phase == phase and step.wall_us]
    return clean if device_kind != "cpu" and len(clean) >= _ENOUGH - 1 else [s for s in steps if s.phase == phase]


def _apart_from_windows(steps: Sequence[StepRow]) -> list[StepRow]:
    return [step for last, step in itertools.pairwise([*steps[:1], *steps]) if not last.traced and not step.traced]


def tracing_us(traced: Sequence[StepRow], others: Sequence[StepRow]) -> float | None:
    """How much of the mean traced step's idle time the usual steps of its size do not have."""
    sizes = {(step.batch, step.tokens) for step in traced if step.tokens or step.phase == names.GENERATE}
    alike = [step for step in others if (step.batch, step.tokens) in sizes]
    if len(sizes) != 1 or not alike or any(step.traced for step in others):
        return None
    excess_us = statistics.fmean(_walls(traced)) - statistics.median(_walls(alike))
    return round(min(max(excess_us, 0), statistics.fmean(step.idle_us or 0 for step in traced)), 6)


def run_checks(steps: Sequence[StepRow], device_kind: str) -> Iterator[Check]:
    timed = [step for step in steps if step.phase == names.GENERATE and step.wall_us]
    ordinary = [step for step in usual(steps, names.GENERATE, device_kind) if step.wall_us]
    traced, rest = [step for step in timed if step.traced], [step for step in ordinary if not step.traced]
    apart = len(rest) == len(ordinary)
    if traced and rest:
        yield _slowdown(traced, rest, _SLOW_LAUNCHES if apart else _WARMING)
    if len(series := rest or traced) >= 2 * _ENOUGH:
        yield _drift(series)
    if len(ordinary) >= _ENOUGH:
        yield _outliers(ordinary)


def _walls(steps: Sequence[StepRow]) -> list[float]:
    return [step.wall_us or 0 for step in steps]


def _compare(steps: Sequence[StepRow], base: Sequence[StepRow]) -> tuple[float, bool]:
    """The ratio of the medians, and whether it is large and the middle halves lie apart."""
    (low, median, high), (base_low, base_median, base_high) = (
        percentiles(_walls(group), [25, 50, 75]) for group in (steps, base)
    )
    ratio = median / base_median
    return ratio, max(ratio, 1 / ratio) > _DIFFERENT and (low > base_high or high < base_low)


def _slowdown(traced: Sequence[StepRow], rest: Sequence[StepRow], advice: str) -> Check:
    """Against the nearest steps, so that drift is not taken for the cost of tracing."""
    numbers = np.array([step.step or 0 for step in traced])
    distance = [np.abs(numbers - (step.step or 0)).min() for step in rest]
    near = [rest[index] for index in np.argsort(distance, kind="stable")[: max(2 * len(traced), 10)]]
    ratio, differs = _compare(traced, near)
    message = f"The traced steps took {ratio:.2f} times as long as the {len(near)} untraced steps nearest to them."
    if differs and ratio > 1:
        return Check("traced_slowdown", "warning", f"{message} {advice}")
    return Check("traced_slowdown", "ok", message)


def _drift(steps: Sequence[StepRow]) -> Check:
    size = max(len(steps) // 4, _ENOUGH)
    first, last = steps[:size], steps[-size:]
    ratio, differs = _compare(last, first)
    message = f"The last {size} steps took {ratio:.2f} times as long as the first {size}"
    if first[0].cache_length and last[-1].cache_length:
        message += f", while the cache went from {first[0].cache_length} to {last[-1].cache_length} tokens"
    if differs:
        return Check("drift", "warning", f"{message}. A window at one point does not stand for the whole generation.")
    return Check("drift", "ok", f"{message}.")


def _outliers(steps: Sequence[StepRow]) -> Check:
    median_us = statistics.median(_walls(steps))
    slow = [step for step in steps if (step.wall_us or 0) > _OUTLIER * median_us]
    if not slow:
        return Check("outliers", "ok", f"No generate step took over {_OUTLIER} times the median.")
    worst, traced = max(slow, key=lambda step: step.wall_us or 0), sum(step.traced for step in slow)
    message = (
        f"{len(slow)} of {len(steps)} generate steps took over {_OUTLIER} times the median; step {worst.step} took "
        f"{duration(worst.wall_us or 0)}."
    )
    return Check("outliers", "warning", message + f" The tables' means include {traced} of them." * bool(traced))
