"""Compares two sides, each of one or more runs: the verdict, its causes, and what else differs."""

import collections
import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import msgspec

from decode_prof import names
from decode_prof.analysis import noise
from decode_prof.analysis.changes import Cause, Comparison, Difference, PhaseChange, Verdict
from decode_prof.analysis.digest import Digest, Part
from decode_prof.errors import InputError
from decode_prof.names import Phase

_MACHINE, _THROUGHOUT, _OTHER_STEPS = "[machine]", "[throughout]", "[other steps]"
_SAME_TOKENS = 0.01
_Runs = Mapping[str, Digest]


class _Pair(NamedTuple):
    before: Part | None
    after: Part | None

    @property
    def either(self) -> Part:
        return self.before or self.after  # type: ignore[return-value]


def compare(before: _Runs, after: _Runs) -> Comparison:
    """Each side maps a run's name to its digest. The runs of a side are alike in their facts."""
    sides = list(before.values()), list(after.values())
    has = [[phase for phase in names.PHASES if all(phase in run.phases for run in side)] for side in sides]
    shared = [phase for phase in has[0] if phase in has[1]]
    if not shared:
        listed = [", ".join(phases) or "no steps" for phases in has]
        hint = " A trace with no markers has only `other`: name its steps with --marker." * ([names.OTHER] in has)
        raise InputError(f"the two sides have no phase in common: A has {listed[0]}, and B has {listed[1]}.{hint}")
    phases = {phase: _phase(phase, sides) for phase in shared}
    notes = [
        f"Only one side has {phase} steps, so they were not compared."
        for phase in names.PHASES
        if (phase in has[0]) != (phase in has[1])
    ]
    notes += [f"{name} ended early." for name, run in {**before, **after}.items() if not run.complete]
    if shared == [names.OTHER]:
        notes.append("Neither trace has step markers, so each is compared whole, however many steps it holds.")
    if any(change.per_token_percent is not None for change in phases.values()):
        notes.append("The workloads differ in their tokens per step. The verdict is per step.")
    facts = [side[0].facts for side in sides]
    differences = [Difference(key, a, b) for key, a in facts[0].items() if (b := facts[1].get(key, a)) != a]
    return Comparison(list(before), list(after), phases, differences, notes)


def _percent(logarithm: float) -> float:
    return round(100 * math.expm1(logarithm), 2)


def _phase(phase: Phase, sides: tuple[list[Digest], list[Digest]]) -> PhaseChange:
    before, after = ([run.phases[phase] for run in side] for side in sides)
    parts = [_merged([run.parts for run in side if run.parts]) for side in (before, after)]
    parts = parts if all(parts) else [[], []]
    found = noise.estimate(phase, sides, parts)
    low, high = found.interval
    verdict: Verdict = "slower" if low > 0 else "faster" if high < 0 else "within noise"
    before_us, after_us = noise.median_us(before), noise.median_us(after)
    a_tokens, b_tokens = (_mean([run.tokens for run in side]) for side in (before, after))
    per_token = None
    if a_tokens and b_tokens and abs(b_tokens / a_tokens - 1) > _SAME_TOKENS:
        per_token = _percent(found.change - math.log(b_tokens / a_tokens))
    causes = _Causes(parts[0], parts[1], found, after_us - before_us)
    return PhaseChange(
        verdict=verdict,
        change_percent=_percent(found.change),
        low_percent=_percent(low),
        high_percent=_percent(high),
        detectable_percent=_percent(found.uniform_margin),
        detectable_local_percent=found.local_margin and 100 * found.local_margin,
        before_us=round(before_us, 3),
        after_us=round(after_us, 3),
        measured_percent=_percent(math.log(after_us / before_us)),
        steps=(sum(len(run.walls_us) for run in before), sum(len(run.walls_us) for run in after)),
        common_ratio=round(found.common, 4),
        per_token_percent=per_token,
        tokens=(a_tokens, b_tokens),
        layers=causes.by(lambda part: noise.layer_name(part.scope)),
        modules=causes.by(lambda part: names.folded(part.scope)),
        categories=causes.by(lambda part: part.category),
        ops=causes.of_ops(),
    )


def _mean(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return statistics.fmean(known) if len(known) == len(values) else None


def _key(part: Part) -> tuple[str, str, str]:
    return part.scope, part.category, part.shape


def _merged(runs: Sequence[Sequence[Part]]) -> list[Part]:
    """Each part with its median time over the runs."""
    groups = collections.defaultdict(list)
    for part in (part for run in runs for part in run):
        groups[_key(part)].append(part)
    return [
        msgspec.structs.replace(
            mine[0], usual_us=statistics.median([each.usual_us for each in mine] + [0] * (len(runs) - len(mine)))
        )
        for mine in groups.values()
    ]


class _Causes:
    def __init__(self, before: Sequence[Part], after: Sequence[Part], found: noise.Estimate, change_us: float) -> None:
        a, b = ({_key(part): part for part in side} for side in (before, after))
        self._pairs = [_Pair(a.get(key), b.get(key)) for key in a | b]
        self._common, self._rest = found.common, []
        if self._pairs:
            a_us, b_us = (sum(part.usual_us for part in side) for side in (before, after))
            rest = {
                _THROUGHOUT if found.common_is_real else _MACHINE: b_us - b_us / found.common,
                _OTHER_STEPS: change_us - (b_us - a_us),
            }
            self._rest = [Cause(name, None, None, round(time_us, 3)) for name, time_us in rest.items()]

    def by(self, name: Callable[[Part], str]) -> list[Cause]:
        groups = collections.defaultdict(list)
        for pair in self._pairs:
            groups[name(pair.either)].append(pair)
        return self._ranked([self._cause(label, pairs) for label, pairs in groups.items()])

    def of_ops(self) -> list[Cause]:
        """An op that did the same in several layers has one row."""
        groups = collections.defaultdict(list)
        for pair in self._pairs:
            scope, *rest = _key(pair.either)
            groups[names.folded(scope), *rest, pair.before is None, pair.after is None].append(pair)
        causes = []
        for (folded, *_), pairs in groups.items():
            part = pairs[0].either
            words = part.name, part.shape * (part.shape != part.name), f"in {folded if len(pairs) > 1 else part.scope}"
            causes.append(self._cause(" ".join(filter(None, words)) if part.name else part.scope, pairs))
        return self._ranked(causes)

    def _ranked(self, causes: list[Cause]) -> list[Cause]:
        """The largest first, and the two rows that no op owns last."""
        return sorted(causes, key=lambda cause: -abs(cause.change_us)) + self._rest

    def _cause(self, name: str, pairs: Sequence[_Pair]) -> Cause:
        before, after = ([part for part in side if part] for side in zip(*pairs, strict=True))
        a_us, b_us = (sum(part.usual_us for part in side) for side in (before, after))

        def change(column: str) -> float | None:
            a, b = ([getattr(part, column) for part in side] for side in (before, after))
            return None if None in a or None in b else round(sum(b) - sum(a), 2)

        return Cause(
            name,
            round(a_us, 3),
            round(b_us, 3),
            round(b_us / self._common - a_us, 3),
            "gone" if not after else "" if before else "appeared",
            *map(change, ("calls", "flops", "bytes")),
        )
