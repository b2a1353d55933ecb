"""Shares out a fusion among the scopes of its parts, by their work."""

import collections
from collections.abc import Callable, Iterable

from decode_prof.analysis import scopes
from decode_prof.analysis.origins import UPDATES
from decode_prof.analysis.scopes import Scope
from decode_prof.trace.form import FREE, Instruction

Shares = tuple[tuple[Scope, float], ...]  # the largest first

_NO_WORK = FREE | {"broadcast", "reshape", "iota", "fusion", "while", "call", "conditional"}
_LEAST = 0.02  # a smaller share is finer than this estimate


def share_out(fusions: Iterable[Instruction], scope_of: Callable[[Instruction], Scope]) -> dict[Instruction, Shares]:
    """XLA recomputes cheap values, such as a mask or RoPE's table, in every layer under the name of the first.

    So work that turns up in the fusions of several other layers is not charged to the scope that it is named after.
    """
    work: dict[Instruction, dict[Scope, float]] = {}
    hosts: dict[Scope, set[Scope]] = collections.defaultdict(set)
    guests: dict[Instruction, set[Scope]] = {}
    for fusion in fusions:
        mine = work.setdefault(fusion, {})
        products = set()
        scope: Scope = ()
        for part in _parts(fusion):
            if part.opcode not in _NO_WORK and (named := scope_of(part)):
                mine[scope := named] = mine.get(named, 0) + _work(part)
                if part.product:
                    products.add(scope)
        if len(mine) > 1:
            host = scopes.layer_of(scope)  # of the last part
            guests[fusion] = {each for each in mine if scopes.layer_of(each) != host} - products
            for guest in guests[fusion]:
                hosts[guest].add(host)
    for fusion, scopes_inside in guests.items():
        for guest in scopes_inside:
            if len(hosts[guest]) > 1:
                del work[fusion][guest]
    return {fusion: _shares(mine) for fusion, mine in work.items()}


def _parts(fusion: Instruction) -> list[Instruction]:
    return [part for each in fusion.inside() for part in each.parts()] if fusion.calls else fusion.parts()


def _work(part: Instruction) -> float:
    """FLOPs for a product, and otherwise the elements that it passes over."""
    if part.product:
        return part.product.flops or sum(operand.shape.elements for operand in part.operands)
    if part.opcode in ("reduce", "reduce-window") and part.operands:
        return part.operands[0].shape.elements
    if part.opcode in UPDATES:
        return max((operand.shape.elements for operand in part.operands[1:]), default=0)
    return part.shape.elements


def _shares(work: dict[Scope, float]) -> Shares:
    if len(work) < 2:
        return tuple((scope, 1.0) for scope in work)
    ranked = sorted(work.items(), key=lambda item: -item[1])
    least = _LEAST * sum(work.values())
    kept = [ranked[0], *(item for item in ranked[1:] if item[1] > least)]
    total = sum(amount for _, amount in kept)
    return tuple((scope, amount / total if total else 1.0) for scope, amount in kept)
