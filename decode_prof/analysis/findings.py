"""What could be saved, with the evidence and the thing to try. docs/floors.md has each rule's threshold."""

import collections
import statistics
from collections.abc import Iterator, Sequence

from decode_prof import names
from decode_prof.analysis.results import DeviceRow, Finding, LayerRow, OpRow, PhaseSummary, SpanRow
from decode_prof.analysis.scopes import is_layer_word
from decode_prof.analysis.tables import PhaseTables
from decode_prof.units import duration

_COPYING, _WORTHWHILE = 0.05, 0.1  # the least share of a step that is reported: for plain waste, and for the rest
_LARGE = 0.25
_SAMPLED = 20  # steps
_ABOVE_FLOOR, _ABOVE_SIBLINGS = 3, 1.5
_COPIES = {
    "weights": (
        "weights_copied",
        "Weights are converted or copied on every step",
        "Store them in the type and layout in which they are multiplied. If the ops slice stacked weights, unroll the "
        "layers. Under nnx.jit, split the model once and use jax.jit. On CPU, use float32, or "
        "give a bfloat16 product two rows and preferred_element_type=float32.",
    ),
    "cache": (
        "cache_copied",
        "The cache is copied on every step",
        "Donate it (donate_argnums), write it with dynamic_update_slice, and store it in the type and layout that "
        "attention reads. Under lax.scan, carry it whole.",
    ),
}


class Finder:
    def __init__(
        self, tables: PhaseTables, summary: PhaseSummary, devices: Sequence[DeviceRow], spans: Sequence[SpanRow]
    ) -> None:
        self._idlest = max(spans, key=lambda span: span.device_idle_us or 0, default=None)
        self._tables, self._summary, self._devices = tables, summary, devices
        self._wall_us = summary.wall_us or 0
        self._untraced_us = self._wall_us - (summary.tracing_us or 0)
        self._explained: dict[str, float] = collections.defaultdict(float)  # time that a finding has a cause for

    def find(self) -> Iterator[Finding]:
        if self._wall_us:
            rules = self._copies, self._host, self._collectives, self._straggler, self._padding, self._slow_layer
            for rule in (*rules, self._far_from_floor):
                yield from rule()

    def _finding(self, id: str, saving_us: float, title: str, evidence: str, advice: str) -> Finding:
        steps = self._summary.all_steps.steps if self._summary.all_steps else 1
        return Finding(
            id, self._tables.phase, round(saving_us, 3), round(saving_us * steps, 3), title, evidence, advice
        )

    def _share(self, time_us: float) -> str:
        return f"{duration(time_us)} ({time_us / self._wall_us:.0%} of the step)"

    def _blame(self, ops: Sequence[OpRow]) -> str:
        """Also keeps their time from being reported again as distance from the floor."""
        blamed = set(map(id, ops))
        for leaf in self._tables.leaves:
            if id(leaf.op) in blamed:
                self._explained[names.folded("/".join(leaf.scope))] += leaf.per_step_us
        return (
            f"The costliest is {ops[0].op} in {ops[0].scope}, which writes {ops[0].shape[:60] or 'an unknown shape'}."
        )

    def _copies(self) -> Iterator[Finding]:
        for kind, (id, title, advice) in _COPIES.items():
            ops = [
                op
                for op, priced, _ in self._tables.priced()
                if priced.cost and priced.cost.copies == kind and op.category != "collective"
            ]
            if (time_us := sum(op.per_step_us for op in ops)) >= _COPYING * self._wall_us:
                evidence = f"Ops that only rewrite the {kind} take {self._share(time_us)}. {self._blame(ops)}"
                yield self._finding(id, time_us, title, evidence, advice)

    def _host(self) -> Iterator[Finding]:
        """Before a prefill, a server may just have had no request, so that phase is not judged."""
        steps = self._tables.timed
        if self._tables.phase not in (names.GENERATE, names.MIXED):
            return
        waiting_us, busy_us = (
            statistics.median(step.mean_us(name) for step in steps) for name in ("waiting_ps", "busy_ps")
        )
        if self._summary.tracing_us:
            waiting_us -= max(statistics.median(step.wall_ps for step in steps) / 1e6 - self._untraced_us, 0)
        if waiting_us > _LARGE * (waiting_us + busy_us):
            named = self._idlest and self._idlest.device_idle_us and self._idlest.count
            where = (
                f" More of its idle time falls in the span {self._idlest.name} than in any other."
                if self._idlest and named
                else ""
            )
            yield self._finding(
                "host_bound",
                waiting_us,
                "The device waits for the host",
                f"It stands still for {duration(waiting_us)} in and before the median step, and works for "
                f"{duration(busy_us)}.{where}",
                "Launch the next step before waiting for this one, put the whole step in one jit, and split NNX "
                "modules once outside the loop.",
            )

    def _collectives(self) -> Iterator[Finding]:
        if (exposed_us := self._summary.exposed_comm_us or 0) >= _WORTHWHILE * self._wall_us:
            ops = [op for op in self._tables.ops if op.category == "collective"]
            yield self._finding(
                "exposed_collectives",
                exposed_us,
                "Collectives are not hidden behind computation",
                f"Only collectives run for {self._share(exposed_us)}. {self._blame(ops)}",
                "Use fewer tensor shards and more data shards, or overlap the collectives with products. If a device "
                "straggles, the others wait for it here.",
            )

    def _straggler(self) -> Iterator[Finding]:
        if len(self._devices) < 2:
            return
        *others, slowest = sorted(self._devices, key=lambda device: device.work_us)
        usual_us = statistics.median(device.work_us for device in others)
        last = [max(each.step.work, key=lambda w: w.busy_ps - w.exposed_comm_ps) for each in self._tables.timed]
        turns = sum((work.host, work.device) == (slowest.host, slowest.device) for work in last)
        if (excess_us := slowest.work_us - usual_us) >= _WORTHWHILE * self._wall_us and turns > 0.8 * len(last):
            yield self._finding(
                "straggler",
                excess_us,
                f"{slowest.device} of {slowest.host} holds up the others",
                f"It works for {duration(slowest.work_us)} against their {duration(usual_us)}, and was the slowest in "
                f"{turns} of {len(last)} steps. It loses the most in {slowest.excess_scope}.",
                "Look for uneven shards or experts, work that only this device does, or a device that is throttled.",
            )

    def _padding(self) -> Iterator[Finding]:
        """Padded rows cost arithmetic but no weights, so only the time above the memory floor is in question."""
        markers = [step.step.marker for step in self._tables.timed]
        used = statistics.fmean(
            _used(m.tokens, m.padded_tokens) or _used(m.batch, m.padded_batch) or 1 for m in markers
        )
        memory_us = self._untraced_us * (self._summary.bandwidth_percent or 0) / 100
        busy_us = self._summary.busy_us or 0
        if (saving_us := min(busy_us * (1 - used), busy_us - memory_us)) >= _WORTHWHILE * self._wall_us:
            evidence = f"{1 - used:.0%} of the tokens that the step computes are padding."
            advice = "Compile for sizes nearer the real ones: max_prefill_predict_length, or more batch buckets."
            yield self._finding("padding_waste", saving_us, "The step computes on padding", evidence, advice)
        empty_us = sum(op.per_step_us * priced.cost.unfilled for op, priced, _ in self._tables.priced() if priced.cost)
        if empty_us >= _WORTHWHILE * self._wall_us:
            evidence = f"Passing over slots that hold no token takes {self._share(empty_us)}."
            advice = "Lower max_target_length, or use an attention kernel that stops at the end of the sequence."
            yield self._finding("empty_cache", empty_us, "The step reads the cache's empty slots", evidence, advice)

    def _slow_layer(self) -> Iterator[Finding]:
        families = collections.defaultdict(list)
        for row in self._tables.layers:
            parent, _, name = row.scope.rpartition("/")
            if names.NUMBER.search(name):
                families[parent, names.folded(name)].append(row)
        candidates = []
        for (_, name), rows in families.items():
            *others, slowest = sorted(rows, key=lambda row: row.per_step_us)
            usual_us = statistics.median(row.per_step_us for row in others) if len(others) > 1 else None
            if usual_us and slowest.per_step_us > _ABOVE_SIBLINGS * usual_us and is_layer_word(name[:-2]):
                candidates.append((slowest.per_step_us - usual_us, slowest, usual_us))
        if not candidates:
            return
        excess_us, row, usual_us = max(candidates, key=lambda each: each[0])
        if excess_us >= _WORTHWHILE * self._wall_us and self._is_steady(row, usual_us):
            evidence = f"It takes {duration(row.per_step_us)}, and the median of the others {duration(usual_us)}."
            advice = "Compare its ops with a neighbour's: decode-prof table --table model."
            yield self._finding(
                "slow_layer", excess_us, f"{row.scope} is slower than the other layers", evidence, advice
            )

    def _is_steady(self, row: LayerRow, usual_us: float) -> bool:
        """One pause of the machine lands on one layer too, but not in most steps."""
        scope = tuple(row.scope.split("/"))
        mine = [index for index, leaf in enumerate(self._tables.leaves) if leaf.scope[: len(scope)] == scope]
        times = [self._tables.of_step(step)[0][mine].sum() for step in range(len(self._tables.timed))[:_SAMPLED]]
        return len(times) > 1 and bool(statistics.median_low(times) > _ABOVE_SIBLINGS * usual_us)

    def _far_from_floor(self) -> Iterator[Finding]:
        """Each scope is judged on its own ops, with the same scope of all layers taken together."""
        times: dict[str, float] = collections.defaultdict(float)
        floors: dict[str, float] = collections.defaultdict(float)
        unknown = set()
        for row in self._tables.layers[:-2]:
            scope, parent = names.folded(row.scope), names.folded(row.scope.rpartition("/")[0])
            if row.floor_us is None:
                unknown.add(scope)
            for key, sign in ((scope, 1), (parent, -1)):
                times[key] += sign * row.per_step_us
                floors[key] += sign * (row.floor_us or 0)
        gaps = []
        for scope in times.keys() - unknown - {""}:
            time_us, floor_us = times[scope] - self._explained[scope], max(floors[scope], 0)
            if time_us > _ABOVE_FLOOR * floor_us and time_us - floor_us >= _COPYING * self._wall_us:
                gaps.append((time_us - floor_us, scope, time_us, floor_us))
        gaps = sorted(gaps, reverse=True)[:3]
        if (saving_us := sum(gap[0] for gap in gaps)) >= _LARGE * self._wall_us:
            listed = (
                f"{scope} takes {duration(time)} for a floor of {duration(floor)}" for _, scope, time, floor in gaps
            )
            yield self._finding(
                "far_from_floor",
                saving_us,
                f"Furthest from the floor: {', '.join(gap[1] for gap in gaps)}",
                f"{'; '.join(listed)}.",
                "See their ops with decode-prof table. Where bytes is far above needed_bytes, fuse them or use a "
                "kernel; otherwise try another type, layout or batch size.",
            )


def _used(real: int | None, padded: int | None) -> float | None:
    return real / padded if real and padded and 0 < real < padded else None
