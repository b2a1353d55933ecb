"""The HLO programs that a trace embeds, and which of them each op belongs to."""

import functools
import math
import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import Any

from decode_prof.trace import products, protos
from decode_prof.trace.form import CONTROL, Instruction, Program, Shape, bits

_ELEMENT_TYPES = {
    1: "pred", 2: "s8", 3: "s16", 4: "s32", 5: "s64", 6: "u8", 7: "u16", 8: "u32", 9: "u64", 10: "f16", 11: "f32",
    12: "f64", 15: "c64", 16: "bf16", 17: "token", 18: "c128", 19: "f8e5m2", 20: "f8e4m3fn", 21: "s4", 22: "u4",
    23: "f8e4m3b11fnuz", 24: "f8e5m2fnuz", 25: "f8e4m3fnuz", 26: "s2", 27: "u2", 28: "f8e4m3", 29: "f8e3m4",
    30: "s1", 31: "u1", 32: "f4e2m1fn", 33: "f8e8m0fnu", 35: "f6e3m2fn", 36: "f6e2m3fn", 37: "f8e5m3fnu",
}  # fmt: skip
_TUPLE = 13
_LOCAL_ID = 2**32 - 1  # newer XLA puts the computation's id in the upper half of an instruction's
_WRAPPERS = ("fusion", "async-start", "async-update", "async-done")
_CALLERS = ("while", "conditional", "call")
_LEAVES = ("parameter", "constant")
_MAX_RANK = 64
_TRIPS = re.compile(rb'"known_trip_count":\s*\{\s*"n":\s*"?(\d{1,12})')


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
    opcodes, shapes = functools.cache(protos.text), functools.cache(lambda raw: _shape(protos.parse("Shape", raw)))
    labels = functools.cache(
        functools.partial(_labels, functools.cache(functools.partial(_frame_source, module.frames)))
    )
    sequences = {entry.computation_id: entry.sequence.ids for entry in module.schedule.entries}
    computations: dict[int, list[Instruction]] = {}
    unclaimed: set[int] = set()
    schedules = []
    for computation in module.computations:  # callees come before callers, and operands before users
        by_id: dict[int, Instruction] = {}
        for proto in computation.instructions:
            opcode = opcodes(proto.opcode)
            ids = () if opcode in _LEAVES else proto.operand_ids[:]
            operands = [by_id[key] for id in ids if (key := id & _LOCAL_ID) in by_id]
            name_stack, source = labels(proto.metadata)
            name = proto.name.decode(errors="replace")
            instruction = Instruction(name, opcode, name_stack, source, shapes(proto.shape), operands, [])
            for operand in operands:
                operand.users.append(instruction)
            if opcode == "parameter":
                instruction.element = proto.parameter_number
            elif opcode == "get-tuple-element":
                instruction.element = proto.tuple_index
            elif opcode in _WRAPPERS or opcode in _CALLERS:
                # A computation has one caller. Holding a file to that keeps a damaged one from looping or multiplying.
                called = [id for id in proto.called_ids if id in unclaimed]
                unclaimed.difference_update(called)
                _link(instruction, [computations[id] for id in dict.fromkeys(called)])
            if opcode in products.OPCODES or opcode == "while":
                _configure(instruction, proto, module)
            by_id[proto.id & _LOCAL_ID] = instruction
        if (root := computation.root_id & _LOCAL_ID) in by_id:
            by_id[root] = by_id.pop(root)
        if by_id:
            computations[computation.id] = list(by_id.values())
            unclaimed.add(computation.id)
        if computation.id in sequences:
            schedules.append([by_id[key] for id in sequences[computation.id] if (key := id & _LOCAL_ID) in by_id])
    instructions = {instruction.name: instruction for body in computations.values() for instruction in body}
    for instruction in reversed(instructions.values()):  # outer loops first
        if instruction.calls:
            _rename_inside(instruction)
    return Program(instructions, computations.get(module.entry_id, ()), schedules)


def _link(caller: Instruction, computations: list[list[Instruction]]) -> None:
    if caller.opcode in _WRAPPERS:
        caller.body = computations[0] if computations else ()
        if any(part.name_stack.startswith("jit(") for part in caller.body):
            for part in caller.body:  # a scatter's inlined combiner has only the end of its name stack
                part.name_stack *= part.name_stack.startswith("jit(")
    else:
        caller.calls = computations
    for branch, computation in enumerate(computations):
        given = caller.operands[branch + 1 :] if caller.opcode == "conditional" else caller.operands
        for instruction in computation:
            if caller.calls:
                instruction.caller = caller
            if instruction.opcode == "parameter" and 0 <= instruction.element < len(given):
                instruction.passed = given[instruction.element]


def _rename_inside(caller: Instruction) -> None:
    """On GPU, XLA merges equal loops and clones them again, after which all bodies have the first one's name stacks."""
    around, _, primitive = caller.name_stack.rpartition("/")
    if primitive not in ("while", "cond"):
        return
    depth = len(CONTROL.findall(caller.name_stack))
    for part in (part for computation in caller.calls for each in computation for part in each.parts()):
        if not part.name_stack.startswith(caller.name_stack + "/") and part.name_stack.startswith("jit("):
            entries = list(CONTROL.finditer(part.name_stack))
            if len(entries) > depth and entries[depth][0].startswith(primitive):
                part.name_stack = f"{around}/{part.name_stack[entries[depth].start() :]}"


def _configure(instruction: Instruction, proto: Any, module: Any) -> None:
    payload = proto.config_payload
    config = proto.config or payload.value
    if payload.HasField("id") and 0 <= payload.id < len(module.payloads):  # newer XLA stores equal configs once
        config = module.payloads[payload.id]
    if instruction.opcode == "while":
        instruction.trips = int(match[1]) if (match := _TRIPS.search(config)) else None
    else:
        instruction.target = protos.text(proto.target)
        instruction.product = products.describe(instruction, proto, config)


def _labels(frame_source: Callable[[int], str], serialized: bytes) -> tuple[str, str]:
    metadata = protos.parse("OpMetadata", serialized)
    source = f"{protos.text(metadata.file)}:{metadata.line}" if metadata.file else frame_source(metadata.frame_id)
    return protos.text(metadata.op_name), source


def _shape(shape: Any) -> Shape:
    if shape.element_type == _TUPLE:
        parts = tuple(map(_shape, shape.parts))
        text = f"({', '.join(part.text for part in parts)})"
        return Shape(text, "", (), sum(part.elements for part in parts), sum(part.bytes for part in parts), parts)
    dims, dtype = tuple(shape.dimensions), _ELEMENT_TYPES.get(shape.element_type, "opaque")
    if len(dims) > _MAX_RANK or min(dims, default=0) < 0 or (elements := math.prod(dims)) >= 2**63:
        dims, dtype, elements = (), "opaque", 0
    return Shape(f"{dtype}[{','.join(map(str, dims))}]", dtype, dims, elements, -(-elements * bits(dtype) // 8))


def _frame_source(index: Any, frame_id: int) -> str:
    if frame_id < 1:  # these ids count from 1
        return ""
    try:
        location = index.locations[index.frames[frame_id - 1].location_id - 1]
        return f"{protos.text(index.files[location.file_id - 1])}:{location.line}"
    except IndexError:
        return ""
