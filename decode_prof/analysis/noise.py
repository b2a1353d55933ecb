"""How much a step changed, and how far that can be told from noise. docs/diff.md explains the method.

A change has two parts. The local one is in some modules, and is measured against those that stayed the same, which ran
on the same machine at the same moment. The uniform one slows everything, as a busy machine does.
"""

import collections
import math
import statistics
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from decode_prof import names
from decode_prof.analysis import scopes
from decode_prof.analysis.digest import Digest, Part, PhaseDigest
from decode_prof.names import Phase

_Z = 2.3  # standard deviations to each side of an interval
_PRIOR_RUNS = 2  # how many runs the spreads below count as, beside those that were given
_CONTROLS = 0.15  # the least share of a step that must be unchanged for it to show the machine's speed
_BLOCKS = 4


class _Spreads(NamedTuple):
    """Standard deviations of logarithms, between equal runs."""

    run: float  # of the median step
    single: float  # of a phase with only a few steps
    module: float  # against the rest of its step
    # The ratios beyond which a layer has changed although its ops are the same: with others like it, and alone.
    among_peers: float
    alone: float  # one large op, such as the head's, gets all cores in one run and one core in the next
    least: float  # the smallest local change that counts


# Measured with tools/bench_diff.py on a shared machine. Those of an accelerator are assumed.
_CPU, _ACCELERATOR = _Spreads(0.09, 0.22, 0.15, 1.6, 2.6, 0.02), _Spreads(0.006, 0.01, 0.015, 1.1, 1.15, 0.005)


class Estimate(NamedTuple):
    """The first three are logarithms of B over A."""

    change: float
    margin: float
    uniform_margin: float
    local_margin: float | None  # as a share of the step; None if nothing stayed the same
    common: float  # the ratio that all traced ops share
    common_is_real: bool = False  # the machine does not explain it
    doubt: float = 0  # the logarithm of what was put down to the machine, and may be real

    @property
    def interval(self) -> tuple[float, float]:
        return self.change - self.margin + min(self.doubt, 0), self.change + self.margin + max(self.doubt, 0)


def median_us(runs: Sequence[PhaseDigest]) -> float:
    return statistics.geometric_mean(statistics.median(run.walls_us) for run in runs)


def estimate(
    phase: Phase, runs: tuple[Sequence[Digest], Sequence[Digest]], parts: Sequence[Sequence[Part]]
) -> Estimate:
    """`runs` and `parts` are A's and then B's."""
    before, after = ([run.phases[phase] for run in side] for side in runs)
    on_cpu = any(run.device_kind == "cpu" for side in runs for run in side)
    spreads, alike = _CPU if on_cpu else _ACCELERATOR, runs[0][0].device_kind == runs[1][0].device_kind
    steady = min(sum(run.traced for run in side) for side in (before, after)) >= 3 or not on_cpu
    local = _local(parts[0], parts[1], spreads, steady) if alike else None
    own, own_margin, controls = local or (0, 0, 1)
    remainder = math.log(median_us(after) / median_us(before)) - own
    explicable = _explicable(*runs) if alike else [0.0]
    explained = min(max(remainder, min(explicable)), max(explicable))
    uniform, margin = remainder - explained, _Z * math.hypot(*(_error(side, spreads) for side in (before, after)))
    seen = margin + max(explicable), spreads.least if local else None
    both = math.hypot(margin, own_margin)
    if abs(uniform) > margin:
        return Estimate(own + uniform, both, *seen, controls if local else math.exp(explained), bool(local), explained)
    if not on_cpu and abs(own + uniform) > both:  # its speed is steady enough for the plain times to stand
        return Estimate(own + uniform, both, *seen, 1)
    common = 1 if not on_cpu else controls if local else math.exp(explained)
    if local and abs(own) > own_margin:
        return Estimate(own, own_margin, *seen, common)
    return Estimate(own + uniform, max(both, abs(own + uniform)), *seen, common, doubt=explained)


def _explicable(before: Sequence[Digest], after: Sequence[Digest]) -> list[float]:
    """By each probe, how much slower B's machine was. A workload may feel any of them, or none."""

    def slowness(runs: Sequence[Digest]) -> list[float]:
        readings = [
            (
                *(
                    statistics.fmean(math.log(max(ns, 1)) for ns in each or [1])
                    for each in (probe.memory_ns, probe.compute_ns)
                ),
                -math.log(1 - min(probe.others_share, 0.9)),
            )
            for probe in (run.probe for run in runs)
            if probe
        ]
        return [statistics.fmean(column) for column in zip(*readings, strict=True)]

    return [0.0, *(b - a for a, b in zip(slowness(before), slowness(after), strict=False))]


def _error(runs: Sequence[PhaseDigest], spreads: _Spreads) -> float:
    """Of one side's median. Runs differ more than their steps suggest, so only further runs make it small."""
    medians = [math.log(statistics.median(run.walls_us)) for run in runs]
    prior = statistics.fmean(_variance(run, spreads) for run in runs)
    observed = len(runs) * statistics.pvariance(medians)
    return math.sqrt((_PRIOR_RUNS * prior + observed) / (_PRIOR_RUNS + len(runs) - 1) / len(runs))


def _variance(run: PhaseDigest, spreads: _Spreads) -> float:
    """Neighbouring steps share their luck, so the spread is taken between long blocks of them."""
    size = len(run.walls_us) // _BLOCKS
    total_us = sum(part.usual_us for part in run.parts)
    idle = sum(part.usual_us for part in run.parts if part.scope == names.IDLE) / total_us if total_us else 0
    if not size:
        return max(spreads.single, idle * _CPU.single) ** 2  # an idle accelerator is waiting for a CPU
    blocks = [math.log(statistics.median(run.walls_us[n * size : (n + 1) * size])) for n in range(_BLOCKS)]
    return max(spreads.run, idle * _CPU.run) ** 2 + statistics.variance(blocks) / _BLOCKS


def _local(
    before: Sequence[Part], after: Sequence[Part], spreads: _Spreads, steady: bool
) -> tuple[float, float, float] | None:
    """The logarithm of the local change, its margin, and the ratio of the modules that stayed the same."""
    (a_us, a_ops), (b_us, b_ops) = _by_scope(before), _by_scope(after)
    total_us = sum(a_us.values())
    same = {scope for scope in a_ops if a_ops[scope] == b_ops.get(scope)}
    if steady:
        same -= _outliers(same, a_us, b_us, spreads)
    controls = same - {names.IDLE}
    if sum(a_us[scope] for scope in controls) <= _CONTROLS * total_us or not any(b_us[scope] for scope in controls):
        return None
    machine = sum(b_us[scope] for scope in controls) / sum(a_us[scope] for scope in controls)
    changed = (a_ops.keys() | b_ops.keys()) - same
    change = sum(b_us[scope] / machine - a_us[scope] for scope in changed) / total_us
    sizes: dict[str, float] = collections.defaultdict(float)  # the layers of one module err together
    for scope in changed:
        sizes[names.folded(scope)] += max(a_us[scope], b_us[scope] / machine) / total_us
    exposed = sum(b_us[scope] for scope in changed) / machine / total_us  # to an error in the controls
    error = math.hypot(*sizes.values(), exposed * _unevenness({scope: a_us[scope] for scope in controls}))
    margin = max(_Z * spreads.module * error, spreads.least)
    return math.log1p(change), margin / (1 + change), machine


def _unevenness(times_us: Mapping[str, float]) -> float:
    """The error of a ratio taken over these scopes, in units of one module's. A lone layer errs twice as much."""
    layers: dict[str, float] = collections.defaultdict(float)
    for scope, time_us in times_us.items():
        layers[layer_name(scope)] += time_us
    errors = (time_us * (1 if names.NUMBER.search(layer) else 2) for layer, time_us in layers.items())
    return math.hypot(*errors) / sum(layers.values())


def _by_scope(parts: Sequence[Part]) -> tuple[dict[str, float], dict[str, set[object]]]:
    times: dict[str, float] = collections.defaultdict(float)
    ops: dict[str, set[object]] = collections.defaultdict(set)
    for part in parts:
        times[part.scope] += part.usual_us
        ops[part.scope].add((part.category, part.shape, round(part.calls, 1), _digits(part.flops), _digits(part.bytes)))
    return times, dict(ops)


def _digits(value: float | None) -> str:
    return "" if value is None else f"{value:.3g}"


def _outliers(same: set[str], a_us: Mapping[str, float], b_us: Mapping[str, float], spreads: _Spreads) -> set[str]:
    """The scopes of layers that moved far more than the middle one, and than not at all."""
    layers = collections.defaultdict(list)
    for scope in same:
        layers[layer_name(scope)].append(scope)
    weights = {layer: sum(a_us[scope] for scope in mine) for layer, mine in layers.items()}
    ratios = {
        layer: sum(b_us[scope] for scope in mine) / weights[layer] for layer, mine in layers.items() if weights[layer]
    }
    middle, passed = 1.0, 0.0
    for layer in sorted(ratios, key=ratios.__getitem__):
        if 2 * passed < sum(weights.values()):
            middle, passed = ratios[layer], passed + weights[layer]
    peers = collections.Counter(map(names.folded, layers))
    limits = {layer: spreads.among_peers if peers[names.folded(layer)] > 2 else spreads.alone for layer in ratios}
    moved = (
        each for each, limit in limits.items() if not min(middle, 1) / limit < ratios[each] < max(middle, 1) * limit
    )
    return {scope for layer in moved for scope in layers[layer]}


def layer_name(scope: str) -> str:
    path = tuple(scope.split("/"))
    return "/".join(scopes.layer_of(path) or path[:2])
