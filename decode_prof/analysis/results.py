"""The results of an analysis. A row's fields are its table's columns, and None is a value that is not known."""

from typing import Literal

from msgspec import Struct

from decode_prof.names import Phase
from decode_prof.record import Workload

Method = Literal["metadata", "fusion", "weights", "neighbour", "none"]  # in falling order of trust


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


class LayerRow(Struct, frozen=True):
    phase: Phase
    scope: str
    depth: int
    per_step_us: float
    percent: float | None
    calls: float | None
    flops: int | None
    bytes: int | None
    floor_us: float | None = None
    bound: str | None = None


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


class Times(Struct, frozen=True):
    steps: int
    mean_us: float
    median_us: float
    p90_us: float
    min_us: float
    max_us: float


class PhaseSummary(Struct, frozen=True):
    all_steps: Times | None
    traced_steps: Times | None
    untraced_steps: Times | None
    tokens_per_s: float | None
    # For the mean traced step:
    wall_us: float | None = None
    busy_us: float | None = None
    idle_us: float | None = None
    exposed_comm_us: float | None = None
    device_skew_us: float | None = None
    host_skew_us: float | None = None
    category_percent: dict[str, float] = {}
    attributed_by_percent: dict[str, float] = {}


class Check(Struct, frozen=True):
    id: str
    status: Literal["ok", "warning", "error"]
    message: str


class Profile(Struct, frozen=True):
    device_kind: str
    workload: Workload | None
    phases: dict[Phase, PhaseSummary]
    ops: list[OpRow]
    layers: list[LayerRow]
    steps: list[StepRow]
    devices: list[DeviceRow]
    checks: list[Check]
    findings: list[Check] = []

    @property
    def errors(self) -> list[Check]:
        return [check for check in self.checks if check.status == "error"]
