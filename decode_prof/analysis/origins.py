"""Traces a value back to the program's argument that it is, or is a copy of: a weight or a cache."""

import re
from typing import NamedTuple

from decode_prof.trace.form import Instruction, Program

UPDATES = ("dynamic-update-slice", "scatter")
_ALIASES = {"bitcast", "while", "opt-barrier"}  # a loop's result stands in the buffer that went in
_COPIES = {"copy", "convert", "bitcast-convert", "transpose", "reshape", "slice", "dynamic-slice", "pad"}
_COPIES |= {"copy-start", "copy-done", "async-update", "async-done"}
_LARGE_CONSTANT = 1024  # elements. Weights that a function closes over become constants
_CACHE_NAME = re.compile(r"cache|(?<![a-z])kv(?![a-z_])", re.IGNORECASE)


class Origin(NamedTuple):
    argument: Instruction
    copied: bool  # if not, the value is in the argument's own memory


class Origins:
    def __init__(self, program: Program) -> None:
        self._known: dict[Instruction, Origin | None] = {}
        self.arguments = [each for each in program.entry if each.opcode == "parameter"]
        # The caches, each with its number of slots if that can be told.
        self.caches = {each: 0 for each in self.arguments if _CACHE_NAME.search(each.name_stack)}
        for update in program.instructions.values():
            if update.opcode in UPDATES and len(update.operands) > 1 and (origin := self.of(update.operands[0])):
                self.caches[origin.argument] = _slots(update) or self.caches.get(origin.argument, 0)

    def of(self, value: Instruction) -> Origin | None:
        if value not in self._known:
            self._known[value] = self._follow(value)
        return self._known[value]

    def weight(self, value: Instruction) -> Instruction | None:
        origin = self.of(value)
        return origin.argument if origin and self.is_weight(origin.argument) else None

    def is_weight(self, argument: Instruction) -> bool:
        return argument not in self.caches and argument.shape.dtype not in ("s32", "s64", "pred", "")

    def _follow(self, start: Instruction) -> Origin | None:
        value: Instruction | None = start
        elements: list[int] = []  # still to be taken out of tuples
        copied = False
        while value:
            opcode, operands = value.opcode, value.operands
            if not elements and value in self._known:
                origin = self._known[value]
                return origin and Origin(origin.argument, origin.copied or copied)
            if opcode == "parameter" and value.passed:
                value = value.passed
            elif opcode == "parameter" or (opcode == "constant" and value.shape.elements >= _LARGE_CONSTANT):
                return None if elements else Origin(value, copied)
            elif value.body or (opcode == "call" and value.calls):
                value = (value.body or value.calls[0])[-1]
            elif opcode == "tuple":
                value = operands[elements.pop()] if elements and 0 <= elements[-1] < len(operands) else None
            elif not operands:
                return None
            elif opcode == "get-tuple-element":
                elements.append(value.element)
                value = operands[0]
            elif opcode in _ALIASES or opcode in UPDATES:
                value = operands[0]
            elif opcode in _COPIES or value.target == "ConcatBitcast" or _is_scaling(value):
                value, copied = operands[0], True
            else:
                return None
        return None


def _is_scaling(value: Instruction) -> bool:
    return value.opcode == "multiply" and value.operands[-1].opcode == "broadcast"


def _slots(update: Instruction) -> int:
    """The last axis of which the update writes a part. An earlier one is that of the layers or of the batch."""
    if update.opcode == "scatter":
        return 0
    axes = zip(update.shape.dims, update.operands[1].shape.dims, strict=False)
    return next((whole for whole, part in reversed(list(axes)) if part < whole), 0)
