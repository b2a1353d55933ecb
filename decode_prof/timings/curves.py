"""Estimates a time between measured sizes, or beyond them."""

import collections
import math
import statistics
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

Point = tuple[tuple[float, ...], float]  # sizes, and the milliseconds that they took


class Estimate(NamedTuple):
    ms: float
    stretch: float = 1  # the factor by which it lies beyond what was measured

    @property
    def extrapolated(self) -> bool:
        return self.stretch > 1


def estimate(points: Iterable[Point], sizes: Sequence[float], powers: Sequence[int]) -> Estimate:
    """One size at a time, the last first, so the grid may be ragged. Time grows at most as each size to its power."""
    if not sizes:
        return Estimate(statistics.median(time_ms for _, time_ms in points))
    groups = collections.defaultdict(list)
    for (size, *others), time_ms in points:
        groups[size].append((tuple(others), time_ms))
    inner = {size: estimate(group, sizes[1:], powers[1:]) for size, group in groups.items()}
    least = min(each.stretch for each in inner.values())
    found = _along({size: each.ms for size, each in inner.items() if each.stretch == least}, sizes[0], powers[0])
    return Estimate(found.ms, found.stretch * least)


def _along(curve: Mapping[float, float], size: float, power: int) -> Estimate:
    low = max((each for each in curve if each <= size), default=None)
    high = min((each for each in curve if each >= size), default=None)
    if low is None:
        return Estimate(curve[min(curve)], min(curve) / size)
    if high is None:
        return Estimate(_beyond(curve, size, power), size / low)
    if low == high:
        return Estimate(curve[low])
    if not curve[low] or not curve[high]:
        return Estimate(curve[low] + (curve[high] - curve[low]) * (size - low) / (high - low))
    return Estimate(curve[low] * math.pow(curve[high] / curve[low], math.log(size / low) / math.log(high / low)))


def _beyond(curve: Mapping[float, float], size: float, power: int) -> float:
    """At the rate since half the largest size, since that between near neighbours is mostly noise."""
    last = max(curve)
    rate = curve[last] / last**power
    if earlier := max((each for each in curve if 2 * each <= last), default=0):
        rate = min(max(curve[last] - curve[earlier], 0) / (last**power - earlier**power), rate)
    return curve[last] + rate * (size**power - last**power)
