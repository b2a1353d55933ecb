"""The scope tree that every view shows: whole or with repeated layers folded, for the mean step or for one."""

import collections
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from decode_prof import names
from decode_prof.analysis.results import LayerRow, Leaf, OpRow, Profile
from decode_prof.names import Phase

Path = tuple[str, ...]


@dataclass(slots=True)
class Node:
    name: str
    time_us: float = 0
    calls: float = 0
    op: OpRow | None = None  # for a leaf; if it stands for several ops, the first
    rows: list[LayerRow] = field(default_factory=list)  # the scopes that a module stands for
    children: dict[tuple[str, bool], "Node"] = field(default_factory=dict)  # by name, and whether it is an op

    @property
    def label(self) -> str:
        """`layer_* (all 12)`, or the scope's own name if it is the only one."""
        if not self.name.endswith(names.ALL) or not self.rows:
            return self.name
        return f"{self.name} (all {len(self.rows)})" if len(self.rows) > 1 else self.rows[0].scope.rpartition("/")[2]

    @property
    def weights(self) -> str:
        kinds = list(dict.fromkeys(row.weights for row in self.rows if row.weights))
        return " | ".join(kinds[:2] + ["..."] * (len(kinds) > 2))

    @property
    def bound(self) -> str:
        return max(self.rows, key=lambda row: row.floor_us or 0).bound or "" if self.rows else ""

    def total(self, column: str) -> float | None:
        """Of one of the layer table's costs, which are for the mean step."""
        values = [getattr(row, column) for row in self.rows]
        return None if not values or None in values else sum(values)

    def ranked(self) -> list["Node"]:
        """The children, costliest first, with the rows that have no owner last."""
        return sorted(self.children.values(), key=lambda node: (node.name in _NO_OWNER, -node.time_us))

    def walk(self, by_time: bool, depth: int = 0) -> Iterator[tuple[int, "Node"]]:
        for child in self.ranked() if by_time else self.children.values():
            yield depth, child
            yield from child.walk(by_time, depth + 1)

    def child(self, name: str, op: OpRow | None = None) -> "Node":
        key = name, op is not None
        return self.children.get(key) or self.children.setdefault(key, Node(name, op=op))


_NO_OWNER = (names.UNATTRIBUTED, names.IDLE)


def build(profile: Profile, phase: Phase, *, fold: bool, ops: bool = True, step: int | None = None) -> Node:
    """The root's time is the step's. `step` is an index into the breakdown's steps. Children are in running order."""
    breakdown = profile.breakdowns[phase]
    leaves = breakdown.leaves
    if step is None:
        times, calls = [leaf.per_step_us for leaf in leaves], [leaf.calls for leaf in leaves]
    else:
        times, calls = (column.tolist() for column in breakdown.of_step(step))
    root = Node("", (profile.phases[phase] if step is None else breakdown.steps[step]).wall_us or 0)
    folding = Folding(leaves)
    lineages: dict[Path, list[Node]] = {(): [root]}
    for row in profile.layers:
        if row.phase == phase:
            scope = tuple(row.scope.split("/"))
            parents = lineages[scope[:-1]]
            node = parents[-1].child(folding.path(scope)[-1] if fold else scope[-1])
            node.rows.append(row)
            lineages[scope] = [*parents, node][not scope[:-1] :]
    for leaf, time_us, count in zip(leaves, times, calls, strict=True):
        if count:
            nodes = lineages[leaf.scope]
            if ops:
                nodes = [*nodes, nodes[-1].child(names.without_serial(leaf.op.op) if fold else leaf.op.op, leaf.op)]
            for node in nodes:
                node.time_us += time_us
                node.calls += count
    root.child(names.IDLE).time_us = max(root.time_us - sum(times), 0)
    return root


class Folding:
    """Numbers become `*`, except those that tell apart the parts of a layer, as Linen's `Dense_0` and `Dense_1`."""

    def __init__(self, leaves: Sequence[Leaf]) -> None:
        self._leaves = leaves
        self.path = functools.cache(self._path)

    @functools.cached_property
    def _parents(self) -> collections.Counter[tuple[str, str]]:
        scopes = {
            scope[:depth] for scope in {leaf.scope for leaf in self._leaves} for depth in range(2, len(scope) + 1)
        }
        return collections.Counter(_key(scope) for scope in scopes if names.NUMBER.search(scope[-1]))

    def _path(self, scope: Path) -> Path:
        if not scope:
            return ()
        folded = names.folded(scope[-1])
        kept = folded == scope[-1] or self._parents[_key(scope)] > 1
        return (*self.path(scope[:-1]), scope[-1] if kept else folded)


def _key(scope: Path) -> tuple[str, str]:
    return names.folded("/".join(scope[:-1])), scope[-1]
