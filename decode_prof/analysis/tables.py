"""The op table and the layer tree of one phase."""

import collections
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from decode_prof import names
from decode_prof.analysis import attribution
from decode_prof.analysis.attribution import Place
from decode_prof.analysis.ledger import OpTotals
from decode_prof.analysis.results import LayerRow, OpRow
from decode_prof.analysis.scopes import Scope
from decode_prof.analysis.timing import microseconds
from decode_prof.names import Phase


@dataclass
class _Node:
    share_ps: float = 0
    calls: float = 0
    moment: float = 0  # its ops' first starts, weighted by their shares
    flops: float | None = 0
    bytes: float | None = 0
    children: dict[str, "_Node"] = field(default_factory=lambda: collections.defaultdict(_Node))

    def add(self, totals: OpTotals) -> None:
        op = totals.op
        self.share_ps += totals.share_ps
        self.calls += totals.calls
        self.moment += totals.first_ps * totals.share_ps
        if op.category != "control" and not re.search(r"-start(\.\d+)?$", op.name):  # their body or done has the cost
            self.flops = None if self.flops is None or op.flops is None else self.flops + op.flops * totals.calls
            self.bytes = None if self.bytes is None or op.bytes is None else self.bytes + op.bytes * totals.calls


class PhaseTables:
    def __init__(self, phase: Phase, ops: Sequence[OpTotals], walls_ps: Sequence[int]) -> None:
        self._phase, self._steps, self._wall_ps = phase, len(walls_ps), sum(walls_ps)
        self._ops: list[tuple[OpTotals, Place]] = list(
            zip(ops, attribution.attribute([totals.op for totals in ops]), strict=True)
        )

    def op_rows(self) -> list[OpRow]:
        """The costliest first."""
        return [
            OpRow(
                phase=self._phase,
                program=totals.op.program,
                program_id=totals.op.program_id,
                op=totals.op.name,
                category=attribution.category(totals.op, place.scope),
                scope="/".join(place.scope) or names.UNATTRIBUTED,
                attributed_by=place.method,
                source=totals.op.source,
                shape=totals.op.shape,
                count=totals.count,
                total_us=microseconds(totals.total_ps),
                self_us=microseconds(totals.self_ps),
                per_step_us=microseconds(totals.share_ps / self._steps),
                percent=self._percent(totals.share_ps),
                flops=totals.op.flops,
                bytes=totals.op.bytes,
                kernels="; ".join(totals.op.kernels),
            )
            for totals, place in sorted(self._ops, key=lambda pair: -pair[0].share_ps)
        ]

    def layer_rows(self) -> list[LayerRow]:
        """Each scope and then its children, in the order in which they run. The two rows with no owner are last."""
        root, unattributed = _Node(), _Node()
        for totals, place in self._ops:
            node = root
            for part in place.scope:
                node = node.children[part]
                node.add(totals)
            if not place.scope:
                unattributed.add(totals)
        idle_ps = max(self._wall_ps - sum(totals.share_ps for totals, _ in self._ops), 0)
        idle = LayerRow(
            self._phase, names.IDLE, 0, microseconds(idle_ps / self._steps), self._percent(idle_ps), *[None] * 3
        )
        return [*self._walk(root, ()), self._layer_row((names.UNATTRIBUTED,), unattributed), idle]

    def _walk(self, node: _Node, scope: Scope) -> Iterator[LayerRow]:
        for name, child in sorted(node.children.items(), key=lambda item: item[1].moment / (item[1].share_ps or 1)):
            yield self._layer_row((*scope, name), child)
            yield from self._walk(child, (*scope, name))

    def _layer_row(self, scope: Scope, node: _Node) -> LayerRow:
        flops, moved = (
            None if cost is None or not node.calls else round(cost / self._steps) for cost in (node.flops, node.bytes)
        )
        per_step_us, calls = microseconds(node.share_ps / self._steps), round(node.calls / self._steps, 3)
        return LayerRow(
            self._phase, "/".join(scope), len(scope) - 1, per_step_us, self._percent(node.share_ps), calls, flops, moved
        )

    def _percent(self, total_ps: float) -> float | None:
        return round(100 * total_ps / self._wall_ps, 4) if self._wall_ps else None
