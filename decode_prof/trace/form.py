"""The form that every trace is read into."""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from decode_prof.names import Phase

Ints = NDArray[np.signedinteger]
Category = Literal[
    "matmul", "convolution", "attention", "norm", "elementwise", "reduce", "indexing", "sort",
    "collective", "copy", "memset", "control", "other",
]  # fmt: skip
OpKey = tuple[str, str, str, str]
NO_MARKER = -1


FREE = frozenset(("parameter", "constant", "tuple", "get-tuple-element", "bitcast", "opt-barrier", "after-all"))
CONTROL = re.compile(r"\b(while/(body(_pred)?|cond)|(cond|switch)/branch_\d+_fun)(?=/)")  # in a name stack


def bits(dtype: str) -> int:
    """Of one element of an XLA type, such as `bf16`, `f8e4m3fn` or `s4`."""
    return int(match[0]) if (match := re.search(r"\d+", dtype)) else 8 * (dtype == "pred")


class Shape(NamedTuple):
    text: str
    dtype: str  # empty for a tuple
    dims: tuple[int, ...]
    elements: int
    bytes: int
    parts: tuple["Shape", ...] = ()


class Product(NamedTuple):
    """What a matrix product, a convolution or a fused attention kernel computes, however its back end writes it."""

    flops: int | None  # for attention, as if each query saw every key
    keys: int = 0  # attention only: its slots
    queries: int = 0  # for each sequence and head, if its shapes tell
    causal: bool = False
    follows_cache: bool = False  # it skips the slots that are not filled
    experts: int = 0  # a ragged product reads only some of its second operand's matrices


@dataclass(eq=False, slots=True)
class Instruction:
    """One HLO instruction. Those of a program form a graph, so each is known by identity."""

    name: str
    opcode: str
    name_stack: str  # for a program's parameter, its path in the arguments
    source: str
    shape: Shape
    operands: list["Instruction"] = field(repr=False)
    users: list["Instruction"] = field(repr=False)
    target: str = ""  # of a custom call
    element: int = 0  # which parameter it is, or which part of a tuple it takes
    product: Product | None = None
    trips: int | None = None  # of a loop, where the compiler knows them
    # Computations are lists with operands before their users, and the result last.
    body: Sequence["Instruction"] = field(default=(), repr=False)  # what a fusion or async op wraps
    calls: Sequence[list["Instruction"]] = field(default=(), repr=False)  # of a loop (body first), branch or call
    caller: "Instruction | None" = field(default=None, repr=False)  # the loop, branch or call that it is in
    passed: "Instruction | None" = field(default=None, repr=False)  # for an inner parameter, what its caller gives it

    def parts(self) -> list["Instruction"]:
        """The instruction and all that it wraps."""
        parts = [self, *self.body]
        for part in itertools.islice(parts, 1, None):
            if part.body:
                parts += part.body
        return parts

    def callers(self) -> Iterator["Instruction"]:
        """The loops, branches and calls around it, the innermost first."""
        caller = self.caller
        while caller:
            yield caller
            caller = caller.caller

    def inside(self) -> Iterator["Instruction"]:
        """The instructions of a loop, branch or call, and of those within it."""
        pending = [self]
        while pending:
            for computation in pending.pop().calls:
                yield from computation
                pending += (each for each in computation if each.calls)


@dataclass(frozen=True, eq=False)
class Program:
    instructions: dict[str, Instruction]
    entry: Sequence[Instruction] = ()
    schedules: Sequence[list[Instruction]] = ()  # the order in which each computation's instructions are launched


class Op(NamedTuple):
    """An HLO instruction that ran, or a kernel or copy that belongs to none."""

    name: str
    category: Category
    program: str = ""
    program_id: str = ""  # text, since a TPU's ids pass 2**63
    name_stack: str = ""
    source: str = ""
    shape: str = ""
    flops: int | None = None
    bytes: int | None = None
    kernels: tuple[str, ...] = ()
    events_per_call: float = 1  # an op may launch several kernels
    merged: bool = False  # a call that XLA compiled into one kernel, so that its instructions have no events
    offloaded: bool = False  # runs on a core beside the device's main one
    hlo: Program | None = None

    @property
    def key(self) -> OpKey:
        """What makes it the same op on another device or host: a program's name and an op's both repeat."""
        return self.program, self.program_id, self.name, "" if self.program or self.program_id else self.name_stack

    @property
    def instruction(self) -> Instruction | None:
        return self.hlo.instructions[self.name] if self.hlo else None


class Marker(NamedTuple):
    """A step, as the host marked it."""

    phase: Phase
    start_ps: int  # on the devices' clock
    step: int | None = None
    batch: int | None = None
    tokens: int | None = None
    cache_length: int | None = None
    padded_batch: int | None = None
    padded_tokens: int | None = None
    experts: int | None = None
    compiled: bool = False
    host_span_ps: tuple[int, int] = (0, 0)  # the marker's own start and end, on the host's clock


@dataclass(frozen=True)
class Timeline:
    """The op events of one device, ordered by start."""

    device: str
    op: Ints  # into Trace.ops
    marker: Ints  # into Trace.markers: the step that launched it, or NO_MARKER
    start_ps: Ints
    duration_ps: Ints
    self_ps: Ints  # the duration, less that of the events nested in it
    done_ps: Ints  # its end, or later if it handed its work to other threads
    clock_offset_ps: int = 0  # how far its clock is ahead of the host's


class Span(NamedTuple):
    name: str
    start_ps: int
    duration_ps: int
    args: Mapping[str, object] | None = None
    category: str = ""


@dataclass(frozen=True)
class Gap:
    """Something that the trace lacks."""

    id: str
    message: str


@dataclass(frozen=True)
class Trace:
    """One file: what one host or rank saw in one capture."""

    device_kind: str
    ops: list[Op]
    timelines: list[Timeline]
    markers: list[Marker]
    gaps: list[Gap] = field(default_factory=list)
    compiled: bool = False
    origin_ns: int = 0  # the file's own time at the host's time 0
    epoch_ns: int | None = None  # and the time since 1970 then
    planes: Sequence[str] = ()


@dataclass(frozen=True)
class Capture:
    name: str
    hosts: dict[str, Trace]
