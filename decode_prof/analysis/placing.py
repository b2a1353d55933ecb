"""The distinct ops of all traces, each with its place in the scope tree."""

import collections
from collections.abc import Iterator, Sequence

import numpy as np

from decode_prof import names
from decode_prof.analysis import attribution, loops, repeats
from decode_prof.analysis.attribution import Graph, Place
from decode_prof.analysis.loops import Stack
from decode_prof.analysis.scopes import Scope
from decode_prof.trace.form import Capture, Instruction, Ints, Op, OpKey, Program, Trace


class Placing:
    """Time is summed by slot. An op has one, and in a loop over layers one more for each layer."""

    def __init__(self, captures: Sequence[Capture]) -> None:
        traces = [trace for capture in captures for trace in capture.hosts.values()]
        distinct: dict[OpKey, Op] = {}
        for op in (op for trace in traces for op in trace.ops):
            distinct.setdefault(op.key, op)
        self.ops = list(distinct.values())
        self._index = {key: index for index, key in enumerate(distinct)}
        self.graphs: dict[Program, Graph] = {}
        self.places = [attribution.NOWHERE] * len(self.ops)
        self.stacks: list[Stack | None] = [None] * len(self.ops)
        by_program = collections.defaultdict(list)
        for index, op in enumerate(self.ops):
            by_program[op.hlo].append(index)
        for program, indices in by_program.items():
            if program:
                self._place_in_graph(program, indices)
            else:
                self._put(indices, attribution.without_graph([self.ops[index] for index in indices]))
                self._separate_by_time(traces, indices)
        self.first_slot = np.cumsum([0, *(1 + len(stack.numbers) if stack else 1 for stack in self.stacks)])

    def slots(self, trace: Trace) -> Iterator[Ints]:
        """For each of the trace's timelines, the slot of each event."""
        indices = [self._index[op.key] for op in trace.ops]
        passes = loops.Passes([self.ops[i].instruction for i in indices], [self.stacks[i] for i in indices])
        first_slot = self.first_slot[np.array(indices, np.intp)].astype(np.int32)
        for timeline in trace.timelines:
            yield first_slot[timeline.op] + (passes.layers(timeline) - loops.EVERY_LAYER)

    def ops_of(self, slots: Ints) -> list[int]:
        ops: list[int] = (self.first_slot.searchsorted(slots, "right") - 1).tolist()
        return ops

    def label(self, op: int, slot: int | None = None) -> Scope:
        """The op's main scope: in the slot's layer, or else for all of its layers."""
        stack, scope = self.stacks[op], self.places[op].scope
        if stack is None:
            return scope
        numbers = stack.numbers if slot is None else self._numbers(stack, op, slot)
        return stack.numbering.place(scope, numbers[0] if len(numbers) == 1 else names.ALL)

    def parts(self, op: int, slot: int) -> Sequence[tuple[Scope, float]]:
        """The scopes among which the slot's time is divided."""
        stack, parts = self.stacks[op], self.places[op].parts
        if stack is None:
            return parts
        numbers = self._numbers(stack, op, slot)
        return [(stack.numbering.place(scope, n), share / len(numbers)) for n in numbers for scope, share in parts]

    def _numbers(self, stack: Stack, op: int, slot: int) -> range:
        layer = slot - int(self.first_slot[op]) + loops.EVERY_LAYER
        return stack.numbers if layer == loops.EVERY_LAYER else stack.numbers[layer : layer + 1]

    def holders(self, op: int, weights: Instruction, among: Sequence[Scope]) -> Sequence[Scope]:
        """Of the scopes that an op works for, those that a weight which it reads belongs to."""
        if not (place := self.places[op]).shares or not (program := self.ops[op].hlo):
            return among
        mine = [scope for scope, _ in place.shares]
        owner = self.graphs[program].module(weights)
        return among[mine.index(owner) if owner in mine else 0 :: len(mine)]

    def _put(self, indices: Sequence[int], places: Sequence[Place]) -> None:
        for index, place in zip(indices, places, strict=True):
            self.places[index] = place

    def _place_in_graph(self, program: Program, indices: list[int]) -> None:
        position = {name: position for position, name in enumerate(program.instructions)}
        indices.sort(key=lambda index: position[self.ops[index].name])
        ops = [self.ops[index] for index in indices]
        ran = [program.instructions[op.name] for op in ops]
        graph = self.graphs[program] = Graph(program, ops)
        places = [graph.place(op) for op in ops]
        stacks = loops.find(graph, dict(zip(ran, places, strict=True)))
        self._put(indices, places if stacks else repeats.separate(ops, places, graph))
        for index, instruction in zip(indices, ran, strict=True):
            if stack := stacks.get(instruction):
                place = self.places[index]
                self.stacks[index] = stack
                self.places[index] = place._replace(
                    method=place.method if place.scope else "order",
                    layer_by="loop" if stack.loop in instruction.callers() else "equal_parts",
                )

    def _separate_by_time(self, traces: Sequence[Trace], indices: Sequence[int]) -> None:
        """With no HLO, the order of a program's ops is that of their first events on one device."""
        wanted = {index for index in indices if self.ops[index].program}
        if not any(self.places[index].scope for index in wanted):
            return
        by_program = collections.defaultdict(list)
        for trace in traces:
            for timeline in trace.timelines if wanted else ():
                first = np.full(len(trace.ops), len(timeline.op))
                first[timeline.op[::-1]] = np.arange(len(timeline.op))[::-1]
                for op in first.argsort()[: (first < len(timeline.op)).sum()].tolist():
                    if (index := self._index[trace.ops[op].key]) in wanted:
                        wanted.remove(index)
                        by_program[trace.ops[op].key[:2]].append(index)
        for mine in by_program.values():
            self._put(mine, repeats.separate([self.ops[i] for i in mine], [self.places[i] for i in mine], None))
