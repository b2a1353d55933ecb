"""The run record, `run.json`: what a run knows that its trace does not."""

import codecs
import datetime
from pathlib import Path
from typing import Annotated, Literal, TypeVar

import msgspec

from decode_prof import run_folder
from decode_prof.errors import InputError
from decode_prof.names import Phase

FORMAT_VERSION = 1
FLAGS = ("XLA_FLAGS", "LIBTPU_INIT_ARGS")  # named one by one, since the environment also holds secrets
STALE_NAMES = "compile_cache_ignores_scopes"  # among the flags
Status = Literal["running", "complete", "interrupted", "failed"]
_Stored = TypeVar("_Stored")
_Rate = Annotated[float, msgspec.Meta(ge=1e-6, le=1e12)]


class Step(msgspec.Struct, gc=False, omit_defaults=True):
    phase: Phase
    step: int  # counted from 0 within its phase
    capture: str | None  # the folder under plugins/profile that traced it
    wall_ns: int | None  # None if its end was not seen
    batch: int | None = None
    tokens: int | None = None
    cache_length: int | None = None
    padded_batch: int | None = None
    padded_tokens: int | None = None
    experts: int | None = None  # the distinct ones that a layer chose, on average
    compiled: tuple[str, ...] = ()  # the functions that JAX compiled during it


class Launch(msgspec.Struct, frozen=True):
    program: str
    arguments: dict[str, str]  # types and shapes, by their paths


class Window(msgspec.Struct, frozen=True):
    """The generate steps that were asked for."""

    steps: int
    skip: int = 0
    period: int = 0  # the steps from the start of one window to that of the next, if there are several


class Peaks(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The most that a device can do. For a CPU, that is the whole machine."""

    bandwidth_gb_per_s: _Rate
    tflops: Annotated[dict[Literal["f32", "bf16", "int8", "fp8", "fp4"], _Rate], msgspec.Meta(min_length=1)]
    source: str = ""


class Device(msgspec.Struct, frozen=True):
    id: int
    platform: str
    kind: str
    peak_memory_bytes: int | None = None
    peaks: Peaks | None = None


class Probe(msgspec.Struct, frozen=True):
    """The host's speed around the steps, by two fixed tasks on every core: before the first step and after the last."""

    memory_ns: list[int]
    compute_ns: list[int]
    others_share: float  # of the cores' time in between, that which went to other processes


class Workload(msgspec.Struct, frozen=True):
    """What the built-in engine ran."""

    model: str
    random_weights: bool
    dtype: str
    weight_dtype: str
    parameters: int
    weight_bytes: int  # on one device
    cache_bytes: int
    int8_weights: bool = False
    int8_cache: bool = False
    data_parallelism: int = 1
    tensor_parallelism: int = 1
    attention: str = "dot_product"
    attention_follows_cache: bool = False  # if not, every step pays for the whole cache, filled or not
    changed: dict[str, str] = {}  # model keys that differ from the named model's


class RunRecord(msgspec.Struct, frozen=True, kw_only=True):
    format_version: int = FORMAT_VERSION
    status: Status
    started: str
    versions: dict[str, str]
    flags: dict[str, str]
    devices: list[Device]  # of the process that wrote the record
    processes: int = 1
    workload: Workload | None = None
    window: Window | None
    captures: list[str]
    steps: list[Step]
    shapes: list[Launch] = []
    probe: Probe | None = None  # only where the CPU is the device
    faults: list[str] = []  # of the profiler itself
    tokens: list[list[int]] = []
    text: list[str] = []
    command_buffers_off: bool = False  # a second capture, made only to see the ops


class _Versioned(msgspec.Struct):
    format_version: int


def now() -> str:
    return datetime.datetime.now().astimezone().isoformat(timespec="seconds")


def encode(value: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(value), indent=1) + b"\n"


def decode(content: bytes, kind: type[_Stored], name: str) -> _Stored:
    """Of any JSON file with a `format_version`. Raises ValueError if it is not of that kind."""
    content = content.removeprefix(codecs.BOM_UTF8)
    try:
        if (version := msgspec.json.decode(content, type=_Versioned).format_version) > FORMAT_VERSION:
            raise InputError(
                f"{name} has format {version}, and this release reads up to {FORMAT_VERSION}: upgrade decode-prof."
            )
        return msgspec.json.decode(content, type=kind)
    except msgspec.DecodeError as error:  # not yet a ValueError in msgspec 0.19
        raise ValueError(str(error)) from error


def save(record: RunRecord, folder: Path) -> None:
    run_folder.write_file(folder / run_folder.RECORD, encode(record))


def parse(content: bytes, name: str) -> RunRecord:
    try:
        return decode(content, RunRecord, name)
    except ValueError as error:
        raise InputError(
            f"{name} is not a run record ({error}). Name its {run_folder.CAPTURES} folder to read the trace alone."
        ) from error
