"""The HLO programs that a trace embeds, and which of them each op belongs to."""

import functools
import math
import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import Any

from decode_prof.trace import protos
from decode_prof.trace.form import Instruction, Program

_ELEMENT_TYPES = {
    1: "pred", 2: "s8", 3: "s16", 4: "s32", 5: "s64", 6: "u8", 7: "u16", 8: "u32", 9: "u64", 10: "f16", 11: "f32",
    12: "f64", 15: "c64", 16: "bf16", 17: "token", 18: "c128", 19: "f8e5m2", 20: "f8e4m3fn", 21: "s4", 22: "u4",
    23: "f8e4m3b11fnuz", 24: "f8e5m2fnuz", 25: "f8e4m3fnuz", 26: "s2", 27: "u2", 28: "f8e4m3", 29: "f8e3m4",
    30: "s1", 31: "u1", 32: "f4e2m1fn", 33: "f8e8m0fnu",
}  # fmt: skip
_TUPLE = 13
_LOCAL_ID = 2**32 - 1  # newer XLA puts the computation's id in the upper half of an instruction's
_WRAPPERS = ("fusion", "async-start", "async-update", "async-done")


def split_name(name: str) -> tuple[str, str]:
    """`jit_f(7)` is the program `jit_f` with the id 7."""
    match = re.fullmatch(r"(.*)\((-?\d{1,20})\)", name)
    return (match[1], str(int(match[2]) % 2**64)) if match else (name, "")


@dataclass
class _Embedded:
    name: str
    id: str
    content: Callable[[], object]

    @functools.cached_property
    def program(self) -> Program:
        content = self.content()
        return _program(protos.parse("Hlo", content).module) if isinstance(content, bytes) else Program({})


class Programs:
    """Most embedded programs never ran in the window, so each is parsed only when an op asks for it."""

    def __init__(self, embedded: Iterable[tuple[str, Callable[[], object]]] = ()) -> None:
        self._embedded = [_Embedded(*split_name(name), content) for name, content in embedded]

    def find(self, name: str, program_id: str, ops: Collection[str]) -> Program | None:
        """After a compile-cache hit the events carry a stale id, and after a recompilation the name is not unique.

        So the names of the ops that ran confirm the choice.
        """
        candidates = [each for each in self._embedded if each.name == name or (not name and each.id == program_id)]
        exact = next((each.program for each in candidates if each.id == program_id), None)
        if exact and all(op in exact.instructions for op in ops):
            return exact
        complete = [each.program for each in candidates if all(op in each.program.instructions for op in ops)]
        return complete[0] if len(complete) == 1 else exact


def _program(module: Any) -> Program:
    source = functools.cache(functools.partial(_frame_source, module.frames))
    bodies: dict[int, list[Instruction]] = {}
    for computation in module.computations:  # callees come before callers, and operands before users
        by_id: dict[int, Instruction] = {}
        for proto in computation.instructions:
            instruction = _instruction(proto, source)
            instruction.operands = [by_id[key] for id in proto.operand_ids if (key := id & _LOCAL_ID) in by_id]
            for operand in instruction.operands:
                operand.users.append(instruction)
            if instruction.opcode in _WRAPPERS:
                instruction.body = [part for id in proto.called_ids for part in bodies.get(id, ())]
            by_id[proto.id & _LOCAL_ID] = instruction
        bodies[computation.id] = list(by_id.values())
    return Program({instruction.name: instruction for body in bodies.values() for instruction in body})


def _instruction(proto: Any, frame_source: Callable[[int], str]) -> Instruction:
    metadata, text = proto.metadata, protos.text
    source = f"{text(metadata.file)}:{metadata.line}" if metadata.file else frame_source(metadata.frame_id)
    shape, elements = _shape(proto.shape)
    return Instruction(
        text(proto.name), text(proto.opcode), text(metadata.op_name), source, shape, elements, text(proto.target),
        proto.parameter_number,
    )  # fmt: skip


def _shape(shape: Any) -> tuple[str, int]:
    if shape.element_type == _TUPLE:
        parts = [_shape(part) for part in shape.parts]
        return f"({', '.join(text for text, _ in parts)})", sum(elements for _, elements in parts)
    dimensions = shape.dimensions[:]
    element = _ELEMENT_TYPES.get(shape.element_type, "opaque")
    return f"{element}[{','.join(map(str, dimensions))}]", math.prod(dimensions)


def _frame_source(index: Any, frame_id: int) -> str:
    if frame_id < 1:  # these ids count from 1
        return ""
    try:
        location = index.locations[index.frames[frame_id - 1].location_id - 1]
        return f"{protos.text(index.files[location.file_id - 1])}:{location.line}"
    except IndexError:
        return ""
