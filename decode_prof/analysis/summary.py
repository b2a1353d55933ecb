"""The headline figures: of each phase, and of the whole run."""

import collections
import statistics
from collections.abc import Iterable, Mapping, Sequence

import msgspec

from decode_prof import names
from decode_prof.analysis import steadiness
from decode_prof.analysis.floors import Bill
from decode_prof.analysis.origins import Origins
from decode_prof.analysis.results import DeviceRow, Headline, OpRow, PhaseSummary, StepRow, Times
from decode_prof.analysis.tables import PhaseTables
from decode_prof.analysis.timing import microseconds, percentiles, spread
from decode_prof.names import Phase
from decode_prof.record import Workload

_UNCOSTED = 0.02  # the share of op time that may lack a cost before the step's is unknown too


def summarise(
    steps: Sequence[StepRow], usual: Sequence[StepRow], tables: PhaseTables | None, devices: Sequence[DeviceRow]
) -> PhaseSummary:
    counted = [(step.tokens, step.wall_us) for step in usual if step.tokens and step.wall_us]
    rate = round(1e6 * sum(n for n, _ in counted) / sum(us for _, us in counted), 2) if counted else None
    traced = [step for step in steps if step.traced]
    times = _times(steps), _times(traced), _times([step for step in steps if not step.traced]), _times(usual)
    if not tables:
        return PhaseSummary(*times, rate)
    wall_us = microseconds(statistics.fmean(step.wall_ps for step in tables.timed))
    busy_us, exposed_us = (
        statistics.fmean(step.mean_us(name) for step in tables.timed) for name in ("busy_ps", "exposed_comm_ps")
    )
    slowest_of_host: dict[str, float] = {}
    for device in devices:
        slowest_of_host[device.host] = max(slowest_of_host.get(device.host, 0), device.work_us)
    summary = PhaseSummary(
        *times,
        rate,
        wall_us=wall_us,
        busy_us=round(busy_us, 6),
        idle_us=round(wall_us - busy_us, 6),
        tracing_us=steadiness.tracing_us([step for step in traced if step.busy_us is not None], usual),
        exposed_comm_us=round(exposed_us, 6),
        device_skew_us=spread(device.work_us for device in devices),
        host_skew_us=spread(slowest_of_host.values()),
        category_percent=_percent_by(tables.ops, "category", wall_us),
        attributed_by_percent=_percent_by(tables.ops, "attributed_by", wall_us),
        layer_by_percent=_percent_by([op for op in tables.ops if op.layer_by], "layer_by", wall_us),
        shared_percent=_percent(sum(op.per_step_us for op in tables.ops if op.shared_with), wall_us),
    )
    return _with_costs(summary, tables, wall_us - (summary.tracing_us or 0), busy_us)


def _with_costs(summary: PhaseSummary, tables: PhaseTables, wall_us: float, busy_us: float) -> PhaseSummary:
    bill, uncosted_us = Bill(), 0.0
    for op, priced, executions in tables.priced():
        if priced.bill.needed_bytes is None:
            uncosted_us += op.per_step_us
        else:
            bill.add(priced.bill, executions)
    if uncosted_us >= _UNCOSTED * busy_us:
        return summary
    floor_us, bound = bill.floor(peaks := tables.peaks)
    needed = bill.needed_bytes or 0
    return msgspec.structs.replace(
        summary,
        flops=round(bill.flops or 0),
        bytes=round(bill.bytes or 0),
        needed_bytes=round(needed),
        floor_us=floor_us,
        bound=bound,
        bandwidth_percent=_percent(needed / peaks.bandwidth_gb_per_s / 1e3, wall_us) if peaks else None,
        flops_percent=_percent(bill.compute_us or 0, wall_us) if peaks else None,
    )


def headline(phases: Mapping[Phase, PhaseSummary], workload: Workload | None, programs: Iterable[Origins]) -> Headline:
    prefill, generate = (phases.get(phase) for phase in (names.PREFILL, names.GENERATE))
    if workload:
        memory = workload.weight_bytes, workload.cache_bytes
    else:  # the arguments of the largest program, if there are steps to show that this is a model
        memory = max(map(_memory, programs if prefill or generate else ()), key=sum, default=(0, 0))
    return Headline(
        prefill.usual_steps.median_us if prefill and prefill.usual_steps else None,
        generate.usual_steps if generate else None,
        generate.tokens_per_s if generate else None,
        memory[0] or None,
        memory[1] or None,
    )


def _memory(program: Origins) -> tuple[int, int]:
    weights = filter(program.is_weight, program.arguments)
    return sum(each.shape.bytes for each in weights), sum(each.shape.bytes for each in program.caches)


def _times(steps: Sequence[StepRow]) -> Times | None:
    walls = [step.wall_us for step in steps if step.wall_us is not None]
    if not walls:
        return None
    figures = statistics.fmean(walls), *percentiles(walls, [50, 90, 99, 0, 100])
    return Times(len(walls), *(round(figure, 3) for figure in figures))


def _percent(time_us: float, wall_us: float) -> float | None:
    return round(100 * time_us / wall_us, 2) if wall_us else None


def _percent_by(ops: Sequence[OpRow], column: str, wall_us: float) -> dict[str, float]:
    totals: dict[str, float] = collections.defaultdict(float)
    for op in ops:
        totals[getattr(op, column)] += op.per_step_us
    ranked = sorted(totals.items(), key=lambda item: -item[1])
    return {name: _percent(total, wall_us) or 0 for name, total in ranked} if wall_us else {}
