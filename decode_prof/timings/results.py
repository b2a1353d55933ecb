"""The results of a prediction and of a sweep. None is a value that is not known."""

from typing import Literal

from msgspec import Struct

from decode_prof.names import Phase
from decode_prof.record import FORMAT_VERSION

Method = Literal["interpolated", "partly floor", "extrapolated", "floor"]  # in falling order of trust


class Part(Struct, frozen=True):
    """The parts of a phase add up to its time."""

    phase: Phase
    scope: str
    layers: int  # how many of them `ms` covers
    ms: float
    method: Method
    floor_ms: float | None


class Memory(Struct, frozen=True):
    """On one device."""

    weight_bytes: int
    cache_bytes: int
    activation_bytes: int  # an estimate
    total_bytes: int
    device_bytes: int | None


class Trial(Struct, frozen=True):
    """A real run against its prediction."""

    phase: Phase
    batch: int
    prompt_length: int
    target_length: int
    predicted_ms: float
    measured_ms: float
    error_percent: float


class Prediction(Struct, frozen=True, kw_only=True):
    format_version: int = FORMAT_VERSION
    prefill_ms: float
    generate_ms: float
    method: Method
    prefill_method: Method
    generate_method: Method
    tokens_per_s: float
    memory: Memory
    model: str
    device: str
    device_kind: str
    dtype: str
    data_parallelism: int
    tensor_parallelism: int
    batch: int
    prompt_length: int
    target_length: int
    tables: str | None
    layers: list[Part]
    notes: list[str]
    trials: list[Trial] = []


class Figures(Struct, frozen=True, kw_only=True):
    """One point of a sweep. The fields are columns of `sweep.csv`, after those of the swept keys."""

    status: Literal["ok", "failed", "out_of_memory"]
    device: str = ""
    batch: int | None = None
    prompt_length: int | None = None
    target_length: int | None = None
    prefill_ms: float | None = None
    prefill_min_ms: float | None = None
    prefill_max_ms: float | None = None
    prefill_std_ms: float | None = None
    prefill_steps: int | None = None
    prefill_tokens_per_s: float | None = None
    prefill_flops_per_device: int | None = None
    prefill_tflops_per_s_per_device: float | None = None
    insert_ms: float | None = None
    generate_ms: float | None = None
    generate_min_ms: float | None = None
    generate_p90_ms: float | None = None
    generate_p99_ms: float | None = None
    generate_max_ms: float | None = None
    generate_std_ms: float | None = None
    generate_steps: int | None = None
    generate_ms_per_sequence: float | None = None
    tokens_per_s: float | None = None
    bandwidth_gb_per_s_per_device: float | None = None
    parameters: int | None = None
    weight_bytes: int | None = None
    cache_bytes: int | None = None
    prefill_cache_bytes: int | None = None
    logits_bytes: int | None = None
    warnings: str = ""
    error: str = ""
    run: str = ""


class SweepPoint(Struct, frozen=True):
    values: dict[str, str]  # of the swept keys, as they were typed
    figures: Figures
