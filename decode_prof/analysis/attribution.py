"""Gives each op its scope, and says on what evidence. docs/attribution.md explains the rules."""

import collections
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from decode_prof.analysis import scopes
from decode_prof.analysis.results import Method
from decode_prof.analysis.scopes import Scope
from decode_prof.trace.form import Category, Instruction, Op, Program

_PRODUCTS = ("dot", "convolution", "ragged-dot")
_LAYOUT = {"parameter", "bitcast", "convert", "copy", "transpose", "reshape", "slice", "pad", "fusion"}
_LAYOUT |= {"get-tuple-element", "copy-start", "copy-done", "constant"}
_REACH = 4  # how many instructions away a weight or a named neighbour may be
_ATTENTION = re.compile(r"(attention|attn)/core$|dot_product_attention", re.IGNORECASE)


class Place(NamedTuple):
    scope: Scope
    method: Method


_NOWHERE = Place((), "none")


def attribute(ops: Sequence[Op]) -> list[Place]:
    graphs = {program: _Graph(program) for program in {op.hlo for op in ops} if program}
    named = scopes.KnownScopes(scopes.of_name_stack(op.name_stack) for op in ops if not op.hlo)
    return [graphs[op.hlo].place(op) if op.hlo else _without_graph(op, named) for op in ops]


def category(op: Op, scope: Scope) -> Category:
    """Attention and norms that are spelt out in plain ops are known only by their scope."""
    if op.category in ("matmul", "reduce", "elementwise") and _ATTENTION.search("/".join(scope)):
        return "attention"
    if op.category in ("reduce", "elementwise") and scope and re.search(r"norm(?!al)", scope[-1].lower()):
        return "norm"
    return op.category


def _without_graph(op: Op, named: scopes.KnownScopes) -> Place:
    if scopes.is_argument(op.name_stack):
        place = Place(named.align(scopes.of_argument(op.name_stack)), "weights")
    else:
        place = Place(scopes.of_name_stack(op.name_stack), "metadata")
    return place if place.scope else _NOWHERE


def _named(instruction: Instruction) -> Scope:
    return () if instruction.opcode == "parameter" else scopes.of_name_stack(instruction.name_stack)


class _Graph:
    def __init__(self, program: Program) -> None:
        self._instructions = program.instructions
        self._known = scopes.KnownScopes(map(_named, program.instructions.values()))
        self._evidence: dict[Instruction, Place] = {}

    def place(self, op: Op) -> Place:
        instruction = self._instructions[op.name]
        place = self._own_place(instruction)
        if not place.scope:
            place = _without_graph(op, self._known)
        # An op whose name stack has no scope, in a program that uses scopes, really is outside them.
        outside = bool(self._known) and "/" in instruction.name_stack
        if place.method not in ("none", "weights") or outside or _product(instruction):
            return place if place.scope or outside else self._neighbour(instruction)
        neighbour = self._neighbour(instruction)
        if not place.scope:
            return neighbour
        deeper = neighbour.scope[: len(place.scope)] == place.scope != neighbour.scope
        return neighbour if deeper else place  # such as a copy of one layer's cache, made for its attention

    def _own_place(self, instruction: Instruction) -> Place:
        if instruction not in self._evidence:
            self._evidence[instruction] = next((place for place in self._places(instruction) if place.scope), _NOWHERE)
        return self._evidence[instruction]

    def _places(self, instruction: Instruction) -> Iterator[Place]:
        """The evidence that the instruction carries itself, best first."""
        own = _named(instruction)
        # A fusion is labelled after its last instruction, but a product in it is where its time goes.
        if (product := _product(instruction)) and product is not instruction:
            yield Place(scope := _named(product), "metadata" if scope == own else "fusion")
            yield Place(self._weights(instruction, product), "weights")
        yield Place(own, "metadata")
        sizes: collections.Counter[Scope] = collections.Counter()
        for part in instruction.parts():
            if scope := _named(part):
                sizes[scope] += part.elements
        yield from (Place(scope, "fusion") for scope, _ in sizes.most_common(1))
        yield Place(self._weights(instruction, instruction), "weights")

    def _weights(self, instruction: Instruction, reader: Instruction) -> Scope:
        """The module of the largest argument that `reader` reads, through changes of layout and type only."""
        found, frontier = [], reader.operands
        inner = set(instruction.body)
        for _ in range(_REACH + 1):
            following = []
            for operand in dict.fromkeys(frontier):
                if operand.opcode == "parameter" and operand in inner:
                    following += instruction.operands[operand.parameter_number : operand.parameter_number + 1]
                elif operand.opcode == "parameter":
                    found += [operand] * scopes.is_argument(operand.name_stack)
                elif all(part.opcode in _LAYOUT for part in operand.parts()):
                    following += operand.operands[:1]
            frontier = following
        largest = max(found, key=lambda argument: argument.elements, default=None)
        return self._known.align(scopes.of_argument(largest.name_stack)) if largest else ()

    def _neighbour(self, instruction: Instruction) -> Place:
        """What the compiler adds is usually for the op that uses it, so users come before operands."""
        for forwards in (True, False):
            frontier = [instruction]
            for _ in range(_REACH):
                links = [(one, other) for one in frontier for other in (one.users if forwards else one.operands)]
                frontier = []
                for one, other in links[:64]:
                    if other.opcode in ("parameter", "constant", "tuple"):
                        continue
                    if scope := (forwards and _first_use(one, other)) or self._own_place(other).scope:
                        return Place(scope, "neighbour")
                    frontier.append(other)
        return _NOWHERE


def _product(instruction: Instruction) -> Instruction | None:
    products = [part for part in instruction.parts() if part.opcode in _PRODUCTS]
    return max(products, key=lambda part: sum(operand.elements for operand in part.operands), default=None)


def _first_use(value: Instruction, fusion: Instruction) -> Scope:
    """The scope of the instruction inside the fusion that takes the value in."""
    number = fusion.operands.index(value)
    entry = [part for part in fusion.body if part.opcode == "parameter" and part.parameter_number == number]
    return next((scope for part in entry for user in part.users if (scope := _named(user))), ())
