"""The results of an analysis. A row's fields are its table's columns, and None is a value that is not known."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from decode_prof.names import Phase
from decode_prof.record import Peaks, Workload
from decode_prof.trace.form import Span

Method = Literal["metadata", "fusion", "weights", "neighbour", "order", "none"]  # in falling order of trust
LayerBy = Literal["", "loop", "weights", "order", "equal_parts"]  # how layers that share their names were told apart
Bound = Literal["memory", "compute"]
Floats = NDArray[np.float64]


class OpRow(Struct, frozen=True):
    phase: Phase
    program: str
    program_id: str
    op: str
    category: str
    scope: str
    attributed_by: Method
    source: str
    shape: str
    count: int
    total_us: float
    self_us: float
    per_step_us: float
    percent: float | None
    flops: int | None
    bytes: int | None
    kernels: str
    layer_by: LayerBy
    shared_with: str


class LayerRow(Struct, frozen=True):
    phase: Phase
    scope: str
    depth: int
    per_step_us: float
    percent: float | None
    calls: float | None = None
    flops: int | None = None
    bytes: int | None = None
    floor_us: float | None = None
    bound: Bound | None = None
    needed_bytes: int | None = None
    weights: str = ""


class StepRow(Struct, frozen=True, kw_only=True):
    phase: Phase
    step: int | None
    traced: bool
    wall_us: float | None
    busy_us: float | None = None
    idle_us: float | None = None
    exposed_comm_us: float | None = None
    batch: int | None = None
    tokens: int | None = None
    cache_length: int | None = None
    devices: int | None = None
    skew_us: float | None = None
    waiting_us: float | None = None


class DeviceRow(Struct, frozen=True):
    """Means over the steps of a phase that the device took part in."""

    phase: Phase
    host: str
    device: str
    steps: int
    busy_us: float
    idle_us: float
    exposed_comm_us: float
    work_us: float
    excess_scope: str
    excess_us: float | None


class SpanRow(Struct, frozen=True):
    name: str
    category: str
    count: int | None = None
    errors: int | None = None
    total_us: float | None = None
    self_us: float | None = None
    p50_us: float | None = None
    p90_us: float | None = None
    p99_us: float | None = None
    max_us: float | None = None
    device_idle_us: float | None = None


class Times(Struct, frozen=True):
    steps: int
    mean_us: float
    median_us: float
    p90_us: float
    p99_us: float
    min_us: float
    max_us: float


class PhaseSummary(Struct, frozen=True):
    all_steps: Times | None
    traced_steps: Times | None
    untraced_steps: Times | None
    usual_steps: Times | None  # those of the headline, and of the rate below
    tokens_per_s: float | None
    # For the mean traced step:
    wall_us: float | None = None
    busy_us: float | None = None
    idle_us: float | None = None
    tracing_us: float | None = None  # the part of idle_us that the usual steps do not have
    exposed_comm_us: float | None = None
    device_skew_us: float | None = None
    host_skew_us: float | None = None
    category_percent: dict[str, float] = {}
    attributed_by_percent: dict[str, float] = {}
    layer_by_percent: dict[str, float] = {}
    shared_percent: float | None = None
    flops: int | None = None
    bytes: int | None = None
    needed_bytes: int | None = None
    floor_us: float | None = None
    bound: Bound | None = None
    bandwidth_percent: float | None = None
    flops_percent: float | None = None


class Headline(Struct, frozen=True):
    time_to_first_token_us: float | None
    time_per_token: Times | None
    tokens_per_s: float | None
    weight_bytes: int | None  # on one device
    cache_bytes: int | None


class Check(Struct, frozen=True):
    id: str
    status: Literal["ok", "warning", "error"]
    message: str


class Finding(Struct, frozen=True):
    id: str
    phase: Phase
    saving_us: float  # the most that one step could gain
    total_saving_us: float  # over all steps of the phase, by which findings are ranked
    title: str
    evidence: str
    advice: str


class Leaf(Struct, frozen=True):
    """An op's part in one scope."""

    scope: tuple[str, ...]
    op: OpRow
    per_step_us: float
    calls: float
    executions: float  # fewer than its calls, if each launches several kernels


@dataclass(frozen=True)
class Breakdown:
    """What the views of a phase are made from."""

    leaves: list[Leaf]  # in the order in which they run
    steps: list[StepRow]  # the traced ones that have ops
    of_step: Callable[[int], tuple[Floats, Floats]]  # from an index into `steps`, each leaf's microseconds and calls


@dataclass(frozen=True)
class Track:
    """One row of a timeline. Its spans nest."""

    process: str
    name: str
    spans: Iterable[Span]


class Profile(Struct, frozen=True):
    device_kind: str
    workload: Workload | None
    phases: dict[Phase, PhaseSummary]
    ops: list[OpRow]
    layers: list[LayerRow]
    steps: list[StepRow]
    devices: list[DeviceRow]
    spans: list[SpanRow]
    checks: list[Check]
    findings: list[Finding]
    headline: Headline
    peaks: Peaks | None  # of one device
    breakdowns: dict[Phase, Breakdown]

    @property
    def device_count(self) -> int:
        return len({(row.host, row.device) for row in self.devices})

    @property
    def errors(self) -> list[Check]:
        return [check for check in self.checks if check.status == "error"]
