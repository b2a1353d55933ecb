"""Tells apart layers that are written out one after another under the same names.

Some ops show their layer, by the path of their weights or by being the nth of their kind. The rest lie between those.
"""

import bisect
import collections
import itertools
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from typing import NamedTuple

from decode_prof import names
from decode_prof.analysis import scopes
from decode_prof.analysis.attribution import Graph, Place, category
from decode_prof.analysis.results import LayerBy
from decode_prof.analysis.scopes import Numbering, Scope
from decode_prof.trace.form import Instruction, Op

_Nearest = dict[int, int]  # from an op to the seed nearest to it on one side


class _Seeds(NamedTuple):
    layers: dict[int, int]  # by op
    numbering: Numbering
    evidence: LayerBy


def separate(ops: Sequence[Op], places: Sequence[Place], graph: Graph | None) -> Sequence[Place]:
    """`ops` are those of one program, in the order in which they run."""
    named = {place.scope for place in places if place.method in ("metadata", "fusion")}
    if len(set(filter(scopes.is_layer, map(scopes.layer_of, named)))) > 1:
        return places
    seeds = (graph and _by_weights(ops, places, graph)) or _by_repetition(ops, places, named)
    if seeds is None:
        return places
    before, after = (_nearest(ops, graph, seeds.layers, side) for side in (max, min))
    chooser = _Chooser(ops, places, seeds)
    return [
        place if (layer := chooser.layer(op, before.get(op), after.get(op))) is None else _moved(place, seeds, layer)
        for op, place in enumerate(places)
    ]


def _by_weights(ops: Sequence[Op], places: Sequence[Place], graph: Graph) -> _Seeds | None:
    """Paths such as `params['layers'][3]`, unless the program's scopes have those numbers already."""
    found: dict[Numbering, dict[int, int]] = collections.defaultdict(dict)
    for index, op in enumerate(ops):
        weights = graph.weights(graph.program.instructions[op.name])
        layer = scopes.layer_of(scopes.of_argument(weights.name_stack)) if weights else ()
        if layer and not graph.known.align(layer[-1:]):
            found[Numbering(layer[:-1], scopes.stem(layer))][index] = _number(layer)
    best = max(found.items(), key=lambda item: len(item[1]), default=None)
    if not best or len(set(best[1].values())) < 2:
        return None
    numbering, layers = best
    if not scopes.is_layer_word(numbering.stem) and all(places[op].method != "weights" for op in layers):
        numbering = Numbering.among((places[op].scope for op in layers), ())  # the scopes have a better name for it
    return _Seeds(layers, numbering, "weights")


def _number(layer: Scope) -> int:
    return int(layer[-1][len(scopes.stem(layer)) + 1 :])


def _by_repetition(ops: Sequence[Op], places: Sequence[Place], named: Collection[Scope]) -> _Seeds | None:
    """The number of layers is that with which most kinds of op occur. Those must take turns, and span the program."""
    kinds: dict[Hashable, list[int]] = collections.defaultdict(list)
    for index, (op, place) in enumerate(zip(ops, places, strict=True)):
        aside = op.instruction and (op.instruction.caller or op.instruction.opcode == "copy")  # not in running order
        if (place.scope or not named) and not aside:
            for shape in (op.shape, None):  # a layer that is wider than the rest differs only in its shapes
                kinds[place.scope, names.without_serial(op.name), op.source, shape].append(index)
    votes = collections.Counter(len(turns) for turns in kinds.values() if len(turns) > 1)
    count = max(votes, key=lambda count: (votes[count], count), default=0)
    regular = _taking_turns([turns for turns in kinds.values() if len(turns) == count], len(ops))
    layers = {op: layer for turns in regular for layer, op in enumerate(turns)}
    firsts = min(regular, default=[])
    for turns in kinds.values():
        if firsts and len(turns) > count and _in_equal_groups(turns, firsts):
            layers = {op: turn * count // len(turns) for turn, op in enumerate(turns)} | layers
    once = sum(len(turns) == 1 for turns in kinds.values())
    if (
        not any(ops[op].category in ("matmul", "attention", "convolution") for op in layers)
        or len(regular) * count < once
    ):
        return None
    return _Seeds(layers, Numbering.among((places[op].scope for op in layers), _around(named)), "order")


def _taking_turns(kinds: list[list[int]], end: int) -> list[list[int]]:
    """Those that occur once in each layer: near its middle op, and a layer apart. Others only occur as often."""
    middles = [-1, *(sorted(column)[len(column) // 2] for column in zip(*kinds, strict=True)), end]
    rank = {op: rank for rank, op in enumerate(sorted({op for turns in kinds for op in turns}))}
    return [
        turns
        for turns in kinds
        if all(middles[layer] < op < middles[layer + 2] for layer, op in enumerate(turns))
        and all(2 * len(turns) * (rank[b] - rank[a]) >= len(rank) for a, b in itertools.pairwise(turns))
    ]


def _in_equal_groups(turns: list[int], anchors: list[int]) -> bool:
    """Whether a kind occurs several times in each layer, and at the same places, as equal projections do."""
    each, rest = divmod(len(turns), len(anchors))
    places = [bisect.bisect(anchors, op) - turn // each for turn, op in enumerate(turns)]
    return not rest and set(places) <= {0, 1} and places == places[:each] * len(anchors)


def _around(named: Iterable[Scope]) -> Scope:
    """The scope around the whole model, if there is one with several in it."""
    distinct = set(named)
    return scopes.common(distinct) if len(distinct) > 1 else ()


def _nearest(ops: Sequence[Op], graph: Graph | None, layers: dict[int, int], side: Callable[..., int]) -> _Nearest:
    """With `max`, the latest seed that each op depends on; with `min`, the earliest that depends on it.

    Without a graph, each op is taken to depend on the one before.
    """
    forwards = side is max
    if graph is None:
        found, latest = {}, None
        for op in range(len(ops))[:: 1 if forwards else -1]:
            if (latest := op if op in layers else latest) is not None:
                found[op] = latest
        return found
    tops = [_outermost(graph.program.instructions[op.name]) for op in ops]
    for op, top in enumerate(tops):
        if op not in layers and all(user.opcode == "tuple" for user in top.users):
            tops[op] = _outermost(next(iter(graph.fellow_readers(top)), top))
    nearest = {tops[op]: op for op in layers}
    for each in graph.program.entry[:: 1 if forwards else -1]:
        linked = [nearest[other] for other in (each.operands if forwards else each.users) if other in nearest]
        if linked and each not in nearest:
            nearest[each] = side(linked, key=lambda seed: (layers[seed], seed))
    return {op: nearest[top] for op, top in enumerate(tops) if top in nearest}


def _outermost(instruction: Instruction) -> Instruction:
    return (instruction, *instruction.callers())[-1]


class _Chooser:
    def __init__(self, ops: Sequence[Op], places: Sequence[Place], seeds: _Seeds) -> None:
        self._ops, self._places, self._layers = ops, places, seeds.layers
        self._modules = [_inner(place.scope, seeds.numbering)[:1] for place in places]
        self._repeated = {self._modules[op] for op in seeds.layers}
        self._count = len(set(seeds.layers.values()))
        self._kinds = collections.Counter((names.without_serial(op.name), op.shape) for op in ops)

    def layer(self, op: int, before: int | None, after: int | None) -> int | None:
        layers, module = self._layers, self._modules[op]
        if op in layers:
            return layers[op]
        own = scopes.layer_of(self._places[op].scope)
        if self._places[op].method == "weights" and scopes.is_layer(own) and _number(own) < self._count:
            return _number(own)  # such as the prefetch of a weight, a layer early
        if before is None or after is None:
            seed = before if after is None else after
            return layers[seed] if seed is not None and self._belongs_at_edge(op) else None
        if layers[before] == layers[after]:
            return layers[before]
        guessed = self._places[op].method in ("none", "neighbour")
        if not guessed and (module == self._modules[before]) != (module == self._modules[after]):
            return layers[before if module == self._modules[before] else after]
        return layers[after if category(self._ops[op].category, self._places[op].scope) == "norm" else before]

    def _belongs_at_edge(self, index: int) -> bool:
        """Before the first seed or after the last, where the embedding and the head are too."""
        op, scope = self._ops[index], self._places[index].scope
        if scopes.is_layer(scopes.layer_of(scope)) or any(map(scopes.is_layer_word, scope)):
            return True
        recurs = self._kinds[names.without_serial(op.name), op.shape] >= max(self._count - 1, 2)
        return self._modules[index] in self._repeated and (recurs or (bool(scope) and op.category != "matmul"))


def _inner(scope: Scope, numbering: Numbering) -> Scope:
    """The scope within its layer."""
    layer = scopes.layer_of(scope)
    if scopes.is_layer(layer) or (layer and Numbering(layer[:-1], scopes.stem(layer)) == numbering):
        return scope[len(layer) :]
    return numbering.place(scope, 0)[len(numbering.prefix) + 1 :]


def _moved(place: Place, seeds: _Seeds, layer: int) -> Place:
    def moved(scope: Scope) -> Scope:
        return (*seeds.numbering.place((), layer), *_inner(scope, seeds.numbering))

    shares = tuple((moved(scope), share) for scope, share in place.shares)
    return Place(moved(place.scope), place.method if place.scope else "order", shares, seeds.evidence)
