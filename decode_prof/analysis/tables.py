"""The op table and the layer tree of one phase."""

import collections
import functools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from decode_prof import names
from decode_prof.analysis import attribution, floors
from decode_prof.analysis.floors import Bill, Priced
from decode_prof.analysis.ledger import Ledger
from decode_prof.analysis.placing import Placing
from decode_prof.analysis.results import Floats, LayerRow, Leaf, OpRow
from decode_prof.analysis.scopes import Scope
from decode_prof.analysis.timing import TimedStep, microseconds
from decode_prof.names import Phase
from decode_prof.record import Peaks
from decode_prof.trace.form import Instruction, Ints

_NO_SCOPE: Scope = (names.UNATTRIBUTED,)
_WEIGHTS_SHOWN = 4


@dataclass(slots=True)
class _Node:
    share_ps: float = 0
    calls: float = 0
    moment: float = 0  # its ops' first starts, weighted by their shares
    bill: Bill = field(default_factory=Bill)
    weights: dict[Instruction, int] = field(default_factory=dict)  # with the layers stacked in each
    children: dict[str, "_Node"] = field(default_factory=dict)

    def add(self, share_ps: float, calls: float, moment: float, bill: Bill, times: float = 1) -> None:
        self.share_ps += share_ps
        self.calls += calls
        self.moment += moment
        self.bill.add(bill, times)


class PhaseTables:
    def __init__(
        self, phase: Phase, timed: Sequence[TimedStep], placing: Placing, book: Ledger, peaks: Peaks | None
    ) -> None:
        self.phase, self.timed, self.peaks = phase, timed, peaks
        self._placing, self._book, self._row = placing, book, names.PHASES.index(phase)
        self._steps, self._wall_ps = len(timed), sum(step.wall_ps for step in timed)
        totals, starts = book.totals, placing.first_slot[:-1]
        columns = totals.count, totals.total_ps, totals.self_ps, totals.share_ps, totals.calls
        sums = [np.add.reduceat(column[self._row], starts) for column in columns]
        used = np.flatnonzero(sums[0])
        used = used[(-sums[3][used]).argsort(kind="stable")]
        *figures, calls = (column[used].tolist() for column in sums)
        load = floors.load_of([step.step.marker for step in timed])
        self._calls = dict(zip(used.tolist(), calls, strict=True))
        self._priced = floors.price(placing, self._calls, load, peaks)
        self._ops = {op: self._op_row(op, *row) for op, *row in zip(used.tolist(), *figures, strict=True)}
        self.ops = list(self._ops.values())  # the costliest first
        self.leaves: list[Leaf] = []
        self._parts: list[tuple[int, float]] = []  # each leaf's slot, and its share of that
        self.layers = self._layer_rows(self._nodes())

    def priced(self) -> Iterator[tuple[OpRow, Priced, float]]:
        """Each op with its executions in one step."""
        for op, row in self._ops.items():
            priced = self._priced[op]
            yield row, priced, self._calls[op] * priced.executions_per_call / self._steps

    def of_step(self, index: int) -> tuple[Floats, Floats]:
        share_ps, calls = self._book.of_step(self.timed[index].step)
        slot, share = self._leaf_slots
        return share_ps[slot] * share / 1e6, calls[slot] * share

    @functools.cached_property
    def _leaf_slots(self) -> tuple[Ints, Floats]:
        return np.array([slot for slot, _ in self._parts]), np.array([share for _, share in self._parts])

    def _op_row(self, index: int, count: int, total_ps: int, self_ps: int, share_ps: float) -> OpRow:
        op, place, bill = self._placing.ops[index], self._placing.places[index], self._priced[index].bill
        known = op.instruction is not None and bill.needed_bytes is not None
        return OpRow(
            phase=self.phase,
            program=op.program,
            program_id=op.program_id,
            op=op.name,
            category=attribution.category(op.category, place.scope),
            scope="/".join(self._placing.label(index) or _NO_SCOPE),
            attributed_by=place.method,
            source=op.source,
            shape=op.shape,
            count=count,
            total_us=microseconds(total_ps),
            self_us=microseconds(self_ps),
            per_step_us=microseconds(share_ps / self._steps),
            percent=self._percent(share_ps),
            flops=_rounded(bill.flops) if known else op.flops,
            bytes=_rounded(bill.bytes) if known else op.bytes,
            kernels="; ".join(op.kernels),
            layer_by=place.layer_by,
            shared_with="; ".join(f"{'/'.join(scope)} {share:.0%}" for scope, share in place.shares[1:]),
        )

    def _nodes(self) -> dict[Scope, _Node]:
        """Each scope's own ops, which also become the leaves."""
        totals, placing = self._book.totals, self._placing
        slots = np.flatnonzero(totals.count[self._row])
        slots = slots[totals.first_ps[self._row, slots].argsort(kind="stable")]
        columns = (column[self._row, slots].tolist() for column in (totals.first_ps, totals.share_ps, totals.calls))
        ops = placing.ops_of(slots)
        nodes: dict[Scope, _Node] = collections.defaultdict(_Node)
        for slot, op, first_ps, share_ps, calls in zip(slots.tolist(), ops, *columns, strict=True):
            priced, parts = self._priced[op], placing.parts(op, slot)
            for scope, share in parts:
                scope, time_ps, events = scope or _NO_SCOPE, share * share_ps, share * calls
                nodes[scope].add(time_ps, events, first_ps * time_ps, priced.bill, events * priced.executions_per_call)
                per_step = time_ps / self._steps / 1e6, events / self._steps
                self.leaves.append(Leaf(scope, self._ops[op], *per_step, per_step[1] * priced.executions_per_call))
                self._parts.append((slot, share))
            for weights in priced.weights:
                for scope in placing.holders(op, weights, [scope for scope, _ in parts]):
                    nodes[scope or _NO_SCOPE].weights[weights] = (
                        len(stack.numbers) if (stack := placing.stacks[op]) else 0
                    )
        return nodes

    def _layer_rows(self, own: dict[Scope, _Node]) -> list[LayerRow]:
        """Each scope and then its children, in the order in which they run. The two rows with no owner are last."""
        root, unattributed = _Node(), own.pop(_NO_SCOPE, _Node())
        for scope, mine in own.items():
            node = root
            for part in scope:
                node = node.children.get(part) or node.children.setdefault(part, _Node())
                node.add(mine.share_ps, mine.calls, mine.moment, mine.bill)
            node.weights = mine.weights
        idle_ps = max(self._wall_ps - self._book.totals.share_ps[self._row].sum().item(), 0)
        idle = LayerRow(self.phase, names.IDLE, 0, microseconds(idle_ps / self._steps), self._percent(idle_ps))
        return [*self._walk(root, ()), self._layer_row(_NO_SCOPE, unattributed), idle]

    def _walk(self, node: _Node, scope: Scope) -> Iterator[LayerRow]:
        for name in _in_running_order(node.children):
            yield self._layer_row((*scope, name), node.children[name])
            yield from self._walk(node.children[name], (*scope, name))

    def _layer_row(self, scope: Scope, node: _Node) -> LayerRow:
        bill = Bill() if node.calls else Bill(None, None, None, None)
        bill.add(node.bill, 1 / self._steps)
        return LayerRow(
            self.phase,
            "/".join(scope),
            len(scope) - 1,
            microseconds(node.share_ps / self._steps),
            self._percent(node.share_ps),
            round(node.calls / self._steps, 3),
            _rounded(bill.flops),
            _rounded(bill.bytes),
            *bill.floor(self.peaks),
            _rounded(bill.needed_bytes),
            _described(node.weights),
        )

    def _percent(self, total_ps: float) -> float | None:
        return round(100 * total_ps / self._wall_ps, 4) if self._wall_ps else None


def _in_running_order(children: Mapping[str, _Node]) -> list[str]:
    """Numbered ones keep to their numbers, since work that the compiler moved can shift a layer's mean time."""
    ordered = sorted(children, key=lambda name: children[name].moment / (children[name].share_ps or 1))
    families = collections.defaultdict(list)
    for name in sorted(ordered, key=lambda name: (len(name), name), reverse=True):
        families[names.folded(name)].append(name)
    return [families[names.folded(name)].pop() for name in ordered]


def _rounded(value: float | None) -> int | None:
    return None if value is None else round(value)


def _described(weights: Mapping[Instruction, int]) -> str:
    texts = []
    for each in sorted(weights, key=lambda each: -each.shape.bytes):
        dims = list(each.shape.dims)
        if each.name_stack.isidentifier() and dims[:1] == [1]:
            continue  # an argument of its own with one row, which is an input
        if weights[each] in dims[:-1]:
            dims.remove(weights[each])
        texts.append(f"{_leaf_name(each.name_stack)} {each.shape.dtype}[{','.join(map(str, dims))}]".strip())
    texts = list(dict.fromkeys(texts))  # several programs may take the same weights
    return ", ".join(texts[:_WEIGHTS_SHOWN] + ["..."] * (len(texts) > _WEIGHTS_SHOWN))


def _leaf_name(path: str) -> str:
    words = [word for word in re.findall(r"[A-Za-z_]\w*", path) if word not in ("value", "raw_value")]
    return words[-1] if words and "/" not in path else ""
