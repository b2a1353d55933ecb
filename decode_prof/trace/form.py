"""The form that every trace is read into."""

from collections.abc import Iterator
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
NO_MARKER = -1


@dataclass(eq=False, slots=True)
class Instruction:
    """One HLO instruction. Those of a program form a graph, so each is known by identity."""

    name: str
    opcode: str
    name_stack: str  # for a program's parameter, its path in the arguments
    source: str
    shape: str
    elements: int
    target: str  # of a custom call
    parameter_number: int
    operands: list["Instruction"] = field(default_factory=list, repr=False)
    users: list["Instruction"] = field(default_factory=list, repr=False)
    body: list["Instruction"] = field(default_factory=list, repr=False)  # what a fusion or async op wraps

    def parts(self) -> Iterator["Instruction"]:
        """The instruction and all that it wraps."""
        seen, stack = {self}, [self]
        while stack:
            yield (instruction := stack.pop())
            stack += (fresh := [part for part in instruction.body if part not in seen])
            seen.update(fresh)


@dataclass(frozen=True, eq=False)
class Program:
    instructions: dict[str, Instruction]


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
    offloaded: bool = False  # runs on a core beside the device's main one
    hlo: Program | None = None

    @property
    def key(self) -> tuple[str, str, str]:
        """What makes it the same op on another device or host: a program's name and an op's both repeat."""
        return self.program, self.program_id, self.name


class Marker(NamedTuple):
    """A step, as the host marked it."""

    phase: Phase
    start_ps: int  # on the devices' clock
    step: int | None = None
    batch: int | None = None
    tokens: int | None = None
    cache_length: int | None = None
    compiled: bool = False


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


@dataclass(frozen=True)
class Capture:
    name: str
    hosts: dict[str, Trace]
