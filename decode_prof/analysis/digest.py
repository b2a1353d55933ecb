"""The little of a profile that a comparison needs, small enough to keep beside a run and read at once."""

import collections

import numpy as np
from msgspec import Struct

from decode_prof import names
from decode_prof.analysis import steadiness
from decode_prof.analysis.results import Breakdown, Leaf, Profile
from decode_prof.analysis.timing import percentiles
from decode_prof.names import Phase
from decode_prof.record import Probe, RunRecord

_SAMPLED = 24  # traced steps


class Part(Struct, frozen=True, array_like=True, gc=False):
    """The ops of one scope, category and shape, which stay the same from one compilation to the next."""

    scope: str
    category: str
    shape: str
    name: str  # of one of them, without its serial number
    usual_us: float  # in a step: the lower quartile, which the machine's pauses seldom reach
    calls: float
    flops: float | None
    bytes: float | None


class PhaseDigest(Struct, frozen=True):
    walls_us: list[float]  # of the usual steps, in order
    tokens: float | None  # in the mean step
    traced: int
    parts: list[Part]


class Digest(Struct, frozen=True):
    device_kind: str
    complete: bool
    facts: dict[str, str]  # versions, devices and flags
    probe: Probe | None
    phases: dict[Phase, PhaseDigest]


def of(profile: Profile, run: RunRecord | None) -> Digest:
    phases = {}
    for phase, summary in profile.phases.items():
        steps = [step for step in steadiness.usual(profile.steps, phase, profile.device_kind) if step.wall_us]
        counted = [step.tokens for step in steps if step.tokens]
        breakdown = profile.breakdowns.get(phase)
        if steps:
            phases[phase] = PhaseDigest(
                [step.wall_us or 0 for step in steps],
                sum(counted) / len(steps) if len(counted) == len(steps) else None,
                len(breakdown.steps) if breakdown else 0,
                _parts(breakdown, summary.tracing_us or 0) if breakdown else [],
            )
    facts = {"device": profile.device_kind}
    if profile.device_count:
        facts["devices"] = str(profile.device_count)
    facts |= run.versions | run.flags if run else {}
    return Digest(profile.device_kind, not run or run.status == "complete", facts, run.probe if run else None, phases)


def _parts(breakdown: Breakdown, tracing_us: float) -> list[Part]:
    groups = collections.defaultdict(list)
    for index, leaf in enumerate(breakdown.leaves):  # an op with no shape has only its name to go by
        groups["/".join(leaf.scope), leaf.op.category, leaf.op.shape or names.without_serial(leaf.op.op)].append(index)
    code = np.empty(len(breakdown.leaves), np.intp)
    for number, members in enumerate(groups.values()):
        code[members] = number
    sampled = range(len(breakdown.steps))[:: -(-len(breakdown.steps) // _SAMPLED)]
    times = np.sort([np.bincount(code, breakdown.of_step(step)[0]) for step in sampled], axis=0)
    usual = np.where(times[0] > 0, times[(len(times) - 1) // 4], times.mean(axis=0))  # some ops skip some steps
    idle_us = [max((step.wall_us or 0) - (step.busy_us or 0) - tracing_us, 0) for step in breakdown.steps]
    parts = [Part(names.IDLE, names.IDLE, "", "", percentiles(idle_us, [25])[0], 0, 0, 0)]
    for key, members, usual_us in zip(groups, groups.values(), usual.tolist(), strict=True):
        leaves = [breakdown.leaves[index] for index in members]
        flops, moved = _total(leaves, "flops"), _total(leaves, "bytes")
        calls = round(sum(leaf.calls for leaf in leaves), 3)
        parts.append(Part(*key, names.without_serial(leaves[0].op.op), round(usual_us, 3), calls, flops, moved))
    return parts


def _total(leaves: list[Leaf], column: str) -> int | None:
    costs = [getattr(leaf.op, column) for leaf in leaves]
    return (
        None if None in costs else round(sum(cost * leaf.executions for cost, leaf in zip(costs, leaves, strict=True)))
    )
