"""`calibration.json`: what a folder of tables was measured with."""

from pathlib import Path
from typing import Annotated

import msgspec

from decode_prof import record, run_folder
from decode_prof.config.schema import Architecture, Config, Count, Dtype
from decode_prof.errors import InputError
from decode_prof.model.spec import Kernel

# Model keys that leave a layer's time as it is.
_NO_EFFECT = ("layers", "max_position_embeddings", "epsilon", "timescale", "factor", "rope_type", "scalar")


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    """The config keys that change an op's time. Tables are used only with the same ones."""

    dtype: Dtype
    weight_dtype: Dtype
    quantization: str = ""
    quantize_kvcache: bool = False
    scan_layers: bool = False
    attention: str = "autoselected"
    decode_sampling_strategy: str = "greedy"

    @classmethod
    def of(cls, config: Config) -> "Settings":
        return cls(**{key: getattr(config, key) for key in cls.__struct_fields__})

    def differences(self, other: "Settings") -> list[str]:
        """Its own values, as `key=value`."""
        pairs = ((key, getattr(self, key), getattr(other, key)) for key in self.__struct_fields__)
        return [f"{key}={str(mine).lower()}" for key, mine, theirs in pairs if mine != theirs]


class Session(msgspec.Struct, frozen=True):
    """One call of `calibrate`."""

    started: str
    versions: dict[str, str]
    flags: dict[str, str]
    method: str


class Calibration(msgspec.Struct, frozen=True, kw_only=True):
    format_version: int = record.FORMAT_VERSION
    settings: Settings
    kernel: Kernel = "flash"  # any fused one stands for attention that follows the cache
    model: str = ""
    architecture: Architecture | None = None
    changed: dict[str, str] = {}  # model keys that differ from the named model's
    device_kind: str = ""
    platform: str = ""
    devices: Count | None = None
    memory_bytes: Annotated[int, msgspec.Meta(ge=1)] | None = None
    peaks: record.Peaks | None = None
    measured: dict[int, Session] = {}  # by the number of devices

    def serves(self, wanted: Settings) -> bool:
        same_kernel = wanted.attention.replace("_te", "_jax") == self.kernel
        return self.settings == (
            msgspec.structs.replace(wanted, attention=self.settings.attention) if same_kernel else wanted
        )

    def other_shape(self, model: Architecture) -> str | None:
        """The first key in which the model's layers differ from those that were measured."""
        keys = (key for key in model.__struct_fields__ if self.architecture and not key.endswith(_NO_EFFECT))
        return next((key for key in keys if getattr(model, key) != getattr(self.architecture, key)), None)


def read(folder: Path) -> Calibration | None:
    path = folder / run_folder.CALIBRATION
    try:
        return record.decode(path.read_bytes(), Calibration, str(path)) if path.exists() else None
    except (OSError, ValueError) as error:
        raise InputError(f"{path} is not a calibration's record ({error}). Mend it, or move its folder.") from error
