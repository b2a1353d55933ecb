"""Gives each op its scope, and says on what evidence. docs/attribution.md explains the rules."""

import functools
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from decode_prof.analysis import fusions, scopes
from decode_prof.analysis.fusions import Shares
from decode_prof.analysis.origins import Origins
from decode_prof.analysis.results import LayerBy, Method
from decode_prof.analysis.scopes import Scope
from decode_prof.trace.form import Category, Instruction, Op, Program

_REACH = 4  # how many instructions away a named neighbour may be
_ATTENTION = re.compile(r"(attention|attn)/core$|dot_product_attention", re.IGNORECASE)
# What `lax.scan` adds to slice its inputs and stack its outputs. It is done for a module, but named after the loop.
_SCAN_PLUMBING = re.compile(r"while/body/(jit\(dynamic_\w+\)/)?(dynamic_(update_)?slice|squeeze|broadcast_in_dim)$")


class Place(NamedTuple):
    scope: Scope
    method: Method
    shares: Shares = ()  # if it is a fusion of several scopes, of which `scope` has the most
    layer_by: LayerBy = ""

    @property
    def parts(self) -> Shares:
        return self.shares or ((self.scope, 1.0),)


NOWHERE = Place((), "none")


@functools.lru_cache(maxsize=1 << 16)
def category(own: Category, scope: Scope) -> Category:
    """Attention and norms that are spelt out in plain ops are known only by their scope."""
    if own in ("matmul", "reduce", "elementwise") and _ATTENTION.search("/".join(scope)):
        return "attention"
    if own in ("reduce", "elementwise") and scope and re.search(r"norm(?!al)", scope[-1].lower()):
        return "norm"
    return own


def without_graph(ops: Sequence[Op]) -> list[Place]:
    known = scopes.KnownScopes(_scope(op.name_stack) for op in ops)
    return [_by_name(op, known) for op in ops]


def _by_name(op: Op, known: scopes.KnownScopes) -> Place:
    if scopes.is_argument(op.name_stack):
        path = scopes.of_argument(op.name_stack)
        place = Place(known.align(path) or path, "weights")
    else:
        place = Place(_scope(op.name_stack), "metadata")
    return place if place.scope else NOWHERE


@functools.lru_cache(maxsize=1 << 16)
def _scope(name_stack: str) -> Scope:
    if "/" not in name_stack or scopes.is_argument(name_stack) or _SCAN_PLUMBING.search(name_stack):
        return ()
    return scopes.of_name_stack(name_stack)


class Graph:
    """One program's HLO, with what follows from it."""

    def __init__(self, program: Program, ops: Iterable[Op]) -> None:
        self.program, self.origins = program, Origins(program)
        self.known = scopes.KnownScopes(map(_scope, {each.name_stack for each in program.instructions.values()}))
        self._evidence: dict[Instruction, Place] = {}
        fused = (each for op in ops if (each := program.instructions[op.name]).body or op.merged)
        self._shares = fusions.share_out(fused, self._part_scope)

    def place(self, op: Op) -> Place:
        instruction = self.program.instructions[op.name]
        place = self._own_place(instruction)
        if not place.scope:
            place = _by_name(op, self.known)
        # An op whose name stack has no scope, in a program that uses scopes, really is outside them.
        name_stack = instruction.name_stack
        outside = bool(self.known) and "/" in name_stack and not _SCAN_PLUMBING.search(name_stack)
        outside = outside and not self.origins.weight(instruction)  # a slice of a weight is made for its user
        if place.method not in ("none", "weights") or outside:
            return place
        if place.scope and _product(instruction):
            return place
        if instruction.calls:
            inner = scopes.common(filter(None, (self._own_place(each).scope for each in instruction.calls[0])))
            return Place(inner, "neighbour") if inner else NOWHERE
        neighbour = self._neighbour(instruction)
        if not place.scope:
            return neighbour
        # Such as a copy of one layer's cache, made for its attention, or of a weight whose path is not a scope.
        deeper = neighbour.scope[: len(place.scope)] == place.scope != neighbour.scope
        stray = neighbour.scope not in ((), place.scope) and self.known and not self.known.align(place.scope)
        return neighbour if deeper or stray else place

    def weights(self, instruction: Instruction) -> Instruction | None:
        """The largest weight that the instruction, or the product in it, reads."""
        found = map(self.origins.weight, (_product(instruction) or instruction).operands)
        return max(filter(None, found), key=lambda argument: argument.shape.elements, default=None)

    def fellow_readers(self, copy: Instruction) -> list[Instruction]:
        """For a copy of a weight that is only returned, as under `nnx.jit`: the ops that use the weight itself."""
        weight = self.origins.weight(copy)
        users = [user for user in weight.users if user is not copy] if weight else []
        return [reader for user in users for reader in (user.users if user.opcode == "bitcast" else [user])]

    def module(self, argument: Instruction | None) -> Scope:
        """The scope that an argument's path stands for."""
        path = scopes.of_argument(argument.name_stack) if argument and scopes.is_argument(argument.name_stack) else ()
        return self.known.align(path) or path

    def _own_place(self, instruction: Instruction) -> Place:
        if instruction not in self._evidence:
            self._evidence[instruction] = self._weigh(instruction)
        return self._evidence[instruction]

    def _weigh(self, instruction: Instruction) -> Place:
        """The best evidence that the instruction carries itself."""
        own, shares = _scope(instruction.name_stack), self._shares.get(instruction)
        if shares:
            scope, product = shares[0][0], _product(instruction)
            by_weights = product and not _scope(product.name_stack) and scope == self.module(self.weights(product))
            method: Method = "metadata" if scope == own else "weights" if by_weights else "fusion"
            return Place(scope, method, shares if len(shares) > 1 else ())
        if own := own or (_heir(instruction) if instruction.product else ()):
            return Place(own, "metadata")
        if inner := next(filter(None, (_scope(part.name_stack) for part in reversed(instruction.body))), ()):
            return Place(inner, "fusion")
        argument = self.weights(instruction)
        if not argument and not _product(instruction):
            argument = next(
                (origin.argument for each in instruction.operands if (origin := self.origins.of(each))), None
            )
        return Place(scope, "weights") if (scope := self.module(argument)) else NOWHERE

    def _part_scope(self, part: Instruction) -> Scope:
        return _scope(part.name_stack) or (_heir(part) or self.module(self.weights(part)) if part.product else ())

    def _neighbour(self, instruction: Instruction) -> Place:
        """What the compiler adds is usually for the op that uses it, so users come before operands."""
        for forwards in (True, False):
            frontier = [instruction]
            for _ in range(_REACH):
                links = [(one, other) for one in frontier for other in (one.users if forwards else one.operands)[:64]]
                frontier = []
                for one, other in links[:64]:
                    if other.opcode == "tuple" and forwards:
                        frontier += _received(one, other)
                    elif other.opcode not in ("parameter", "constant", "tuple"):
                        uses = (_scope(use.name_stack) for use in _uses(one, other)) if forwards else ()
                        if scope := next(filter(None, uses), ()) or self._own_place(other).scope:
                            return Place(scope, "neighbour")
                        frontier.append(other)
        if scope := next(filter(None, (self._own_place(each).scope for each in self.fellow_readers(instruction))), ()):
            return Place(scope, "neighbour")
        scope = next(filter(None, (_scope(caller.name_stack) for caller in instruction.callers())), ())
        return Place(scope, "neighbour") if scope else NOWHERE


def _product(instruction: Instruction) -> Instruction | None:
    if not instruction.body:
        return instruction if instruction.product else None
    products = [part for part in instruction.parts() if part.product]
    return max(products, key=lambda part: sum(operand.shape.elements for operand in part.operands), default=None)


def _uses(value: Instruction, user: Instruction) -> list[Instruction]:
    """The instructions that take the value in: inside the user, if that is a fusion."""
    return [use for part in user.body if part.passed is value for use in part.users] if user.body else [user]


def _received(value: Instruction, packed: Instruction) -> list[Instruction]:
    """What stands for the value inside the loops that the tuple goes into."""
    element = packed.operands.index(value)
    inner = [each for loop in packed.users if loop.opcode == "while" and loop.calls for each in loop.calls[0]]
    return [use for each in inner if each.passed for use in each.users if use.element == element]


def _heir(product: Instruction) -> Scope:
    """XLA rewrites a product of one row as a nameless one and a reshape, and leaves the name on the reshape."""
    for use in (use for user in product.users for use in _uses(product, user)):
        feeds_product = any(user.product for user in use.users)
        if use.opcode in ("bitcast", "reshape") and use.name_stack.endswith("dot_general") and not feeds_product:
            return _scope(use.name_stack)
    return ()
