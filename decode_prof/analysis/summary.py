"""The headline figures of one phase."""

import collections
import statistics
from collections.abc import Sequence

import numpy as np

from decode_prof.analysis.results import DeviceRow, OpRow, PhaseSummary, StepRow, Times
from decode_prof.analysis.timing import TimedStep, microseconds, spread


def summarise(
    steps: Sequence[StepRow], timed: Sequence[TimedStep], ops: Sequence[OpRow], devices: Sequence[DeviceRow]
) -> PhaseSummary:
    counted = [(step.tokens, step.wall_us) for step in steps if step.tokens and step.wall_us]
    rate = round(1e6 * sum(n for n, _ in counted) / sum(us for _, us in counted), 2) if counted else None
    times = _times(steps), _times([s for s in steps if s.traced]), _times([s for s in steps if not s.traced])
    if not timed:
        return PhaseSummary(*times, rate)
    wall_us = microseconds(statistics.fmean(step.wall_ps for step in timed))
    busy_us, exposed_us = (
        statistics.fmean(step.mean_us(name) for step in timed) for name in ("busy_ps", "exposed_comm_ps")
    )
    slowest_of_host: dict[str, float] = {}
    for device in devices:
        slowest_of_host[device.host] = max(slowest_of_host.get(device.host, 0), device.work_us)
    return PhaseSummary(
        *times,
        rate,
        wall_us=wall_us,
        busy_us=round(busy_us, 6),
        idle_us=round(wall_us - busy_us, 6),
        exposed_comm_us=round(exposed_us, 6),
        device_skew_us=spread(device.work_us for device in devices),
        host_skew_us=spread(slowest_of_host.values()),
        category_percent=_percent_by(ops, "category", wall_us),
        attributed_by_percent=_percent_by(ops, "attributed_by", wall_us),
    )


def _times(steps: Sequence[StepRow]) -> Times | None:
    walls = [step.wall_us for step in steps if step.wall_us is not None]
    if not walls:
        return None
    figures = statistics.fmean(walls), *np.percentile(walls, [50, 90, 0, 100]).tolist()
    return Times(len(walls), *(round(figure, 3) for figure in figures))


def _percent_by(ops: Sequence[OpRow], column: str, wall_us: float) -> dict[str, float]:
    totals: dict[str, float] = collections.defaultdict(float)
    for op in ops:
        totals[getattr(op, column)] += op.per_step_us
    ranked = sorted(totals.items(), key=lambda item: -item[1])
    return {name: round(100 * total / wall_us, 2) for name, total in ranked} if wall_us else {}
