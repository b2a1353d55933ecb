"""Gathers a trace's distinct ops across its devices, and completes each from the HLO."""

import collections

import numpy as np

from decode_prof.trace import categories
from decode_prof.trace.form import Ints, Op, OpKey, Program
from decode_prof.trace.hlo import Programs


class OpTable:
    def __init__(self) -> None:
        self._index: dict[OpKey, int] = {}
        self._ops: list[Op] = []

    def add(self, ops: list[Op]) -> Ints:
        """The index of each op. An op seen again may bring further kernels."""
        indices = []
        for op in ops:
            index = self._index.setdefault(op.key, len(self._ops))
            if index == len(self._ops):
                self._ops.append(op)
            elif not set(op.kernels) <= set((known := self._ops[index]).kernels):
                kernels = tuple(dict.fromkeys(known.kernels + op.kernels))
                self._ops[index] = known._replace(kernels=kernels)
            indices.append(index)
        return np.array(indices, np.int32)

    def complete(self, programs: Programs) -> list[Op]:
        names = collections.defaultdict(set)
        for op in self._ops:
            if op.program or op.program_id:
                names[op.program, op.program_id].add(op.name)
        found = {program: programs.find(*program, ops) for program, ops in names.items()}
        return [_completed(op, found.get(op.key[:2]), names[op.key[:2]]) for op in self._ops]


def _completed(op: Op, program: Program | None, ran: set[str]) -> Op:
    instruction = program.instructions.get(op.name) if program else None
    if instruction is None:
        return op
    merged = instruction.opcode == "call" and not any(each.name in ran for each in instruction.inside())
    category = categories.of_instruction(instruction)
    if merged:
        category = (
            "matmul" if any(part.product for each in instruction.inside() for part in each.parts()) else "elementwise"
        )
    if category == "convolution" and op.category == "matmul":
        category = "matmul"  # a TPU runs its matrix products as convolutions
    return op._replace(
        category=op.category if category == "other" else category,
        name_stack=instruction.name_stack or op.name_stack,
        source=op.source or instruction.source,
        shape=instruction.shape.text,
        merged=merged,
        hlo=program,
    )
