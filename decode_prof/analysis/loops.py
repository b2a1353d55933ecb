"""Finds the loops that run over stacked layers, and the layer that each event in one belongs to."""

import collections
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from decode_prof.analysis import scopes
from decode_prof.analysis.attribution import Graph, Place
from decode_prof.analysis.origins import UPDATES
from decode_prof.analysis.scopes import Numbering, Scope
from decode_prof.trace.form import Instruction, Ints, Timeline

EVERY_LAYER = -1  # work for the whole stack, or a pass that cannot be counted: each layer gets an equal part
_MAX_LAYERS = 4096


@dataclass(frozen=True, eq=False)
class Stack:
    """The layers of one loop."""

    loop: Instruction
    numbering: Numbering
    numbers: range


def find(graph: Graph, places: dict[Instruction, Place]) -> dict[Instruction, Stack]:
    """The stack of each instruction that works for one, inside its loop or hoisted out of it."""
    found: dict[Instruction, Stack] = {}
    taken: collections.Counter[Numbering] = collections.Counter()
    for loop, stacked, count, grouped in _layer_loops(graph, graph.program.entry):
        inside = [each for each in loop.inside() if each in places]
        if not inside:  # the whole loop may be one kernel
            inside = [each for each in (loop, *loop.callers()) if each in places][:1]
        repeated = (scope for each in inside for scope, _ in places[each].parts)
        numbering = Numbering.among(repeated, scopes.of_name_stack(loop.name_stack))
        named: Scope = (*numbering.prefix, numbering.stem)
        if grouped:
            numbering = numbering._replace(stem=f"{numbering.stem}_group")
        stack = Stack(loop, numbering, range(taken[numbering], taken[numbering] + count))
        taken[numbering] += count
        found |= dict.fromkeys((loop, *inside), stack)
        for each, place in places.items():
            if each not in found and (place.scope[: len(named)] == named or graph.weights(each) in stacked):
                found[each] = stack
    return found


def _layer_loops(
    graph: Graph, entry: Sequence[Instruction]
) -> Iterator[tuple[Instruction, set[Instruction], int, bool]]:
    """Each outermost one, with its stacked weights, its passes, and whether a pass takes several layers."""
    pending = [each for each in reversed(entry) if each.calls]
    while pending:
        caller = pending.pop()
        sliced = _sliced_weights(graph, caller) if caller.opcode == "while" and _chains(graph, caller) else {}
        if sliced:
            count = statistics.mode(sliced.values())
            yield caller, set(sliced), count, all(count not in weights.shape.dims for weights in sliced)
        else:
            pending += [each for computation in caller.calls for each in reversed(computation) if each.calls]


def _chains(graph: Graph, loop: Instruction) -> bool:
    """Whether each pass works on the result of the one before, unlike those of a map."""
    for result in loop.calls[0][-1].operands:
        last = result.body[-1] if result.body else result
        passed_on = last.opcode == "get-tuple-element" and last.operands and last.operands[0].passed
        if "f" in result.shape.dtype and result.shape.elements > 1 and last.opcode not in UPDATES and not passed_on:
            return True
    return False


def _sliced_weights(graph: Graph, loop: Instruction) -> dict[Instruction, int]:
    """The stacks of matrices of which the loop takes one at a time, with their heights.

    A loop inside a numbered layer, as over its experts, has none.
    """
    found = {}
    for part in (part for each in loop.inside() for part in each.parts()):
        if (
            part.opcode != "dynamic-slice"
            or not part.operands
            or not (weights := graph.origins.weight(part.operands[0]))
        ):
            continue
        whole = part.operands[0].shape.dims
        heights = [size for size, taken in zip(whole, part.shape.dims, strict=False) if taken == 1 < size]
        if sum(size > 1 for size in whole) < 3 or not heights or heights[0] > _MAX_LAYERS:
            continue
        if loop.trips in (None, heights[0]) and not _has_siblings(graph, weights):
            found[weights] = heights[0]
    return found


def _has_siblings(graph: Graph, weights: Instruction) -> bool:
    """Whether its path has a part such as `layers_3`, and another argument's has another number there."""
    layer = scopes.layer_of(scopes.of_argument(weights.name_stack))
    others = (scopes.layer_of(scopes.of_argument(each.name_stack)) for each in graph.origins.arguments)
    return scopes.is_layer(layer) and any(other != layer and scopes.is_layer(other) for other in others)


class Passes:
    """Counts the passes of the loops in one trace. The arguments have an entry for each of the trace's ops."""

    def __init__(self, instructions: Sequence[Instruction | None], stacks: Sequence[Stack | None]) -> None:
        self._loops: list[tuple[int, NDArray[np.bool_], NDArray[np.bool_]]] = []
        for stack in dict.fromkeys(filter(None, stacks)):
            inside, body = set(stack.loop.inside()), set(stack.loop.calls[0])
            in_loop, in_body = (np.array([each in group for each in instructions]) for group in (inside, body))
            self._loops.append((len(stack.numbers), in_loop, in_body))

    def layers(self, timeline: Timeline) -> Ints | int:
        """For each event, its layer within its stack."""
        if not self._loops:
            return EVERY_LAYER
        layer = np.full(len(timeline.op), EVERY_LAYER, np.int32)
        for count, inside, in_body in self._loops:
            rows = np.flatnonzero(inside[timeline.op])
            rows = rows[timeline.marker[rows].argsort(kind="stable")]
            for step in np.split(rows, np.flatnonzero(np.diff(timeline.marker[rows])) + 1):
                direct = step[in_body[timeline.op[step]]]
                if len(direct) and len(firsts := _pass_starts(direct, timeline.op[direct])) % count == 0:
                    layer[step] = (firsts.searchsorted(step, "right") - 1).clip(0) % count
        return layer


def _pass_starts(rows: Ints, op: Ints) -> Ints:
    """The first event of each pass. An op of the body itself runs once in each, unless it has several kernels."""
    counts = np.bincount(op)
    passes = int(np.bincount(counts[counts > 0]).argmax())
    once = np.flatnonzero(counts[op] == passes)
    firsts: Ints = rows[once[op[once].argsort(kind="stable")]].reshape(-1, passes).min(axis=0)
    return firsts
