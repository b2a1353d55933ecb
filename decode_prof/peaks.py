"""A device's peaks, from the packaged table or from a user's YAML file of the same form."""

import functools
from collections.abc import Mapping
from pathlib import Path

import msgspec

from decode_prof.errors import InputError
from decode_prof.record import Peaks
from decode_prof.run_folder import folder_name

_SHORT_NAMES = {"a100": "NVIDIA A100-SXM4-80GB", "h100": "NVIDIA H100 80GB HBM3"}  # the parts that Vidur measured


@functools.cache
def _table() -> dict[str, Peaks]:
    return msgspec.json.decode(Path(__file__).with_suffix(".json").read_bytes(), type=dict[str, Peaks])


def kinds() -> list[str]:
    return list(_table())


def kind_named(name: str) -> str | None:
    """The packaged device that a user's or a folder's name stands for."""
    wanted = _key(_SHORT_NAMES.get(name.lower(), name))
    return next((kind for kind in _table() if _key(kind) == wanted), None)


def packaged(kind: str) -> Peaks | None:
    return _table().get(kind_named(kind) or "")


def look_up(table: dict[str, Peaks], kind: str) -> Peaks | None:
    """Whole names only: `NVIDIA L4` is the start of `NVIDIA L40`."""
    return next((peaks for name, peaks in table.items() if _key(name) == _key(kind)), None)


def _key(name: str) -> str:
    """Traces, JAX and folders differ in their capitals and separators."""
    return folder_name(name).lower()


def divided(peaks: Peaks, devices: int) -> Peaks:
    """The CPU devices of one host share its cores and its memory."""
    rates = {dtype: rate / devices for dtype, rate in peaks.tflops.items()}
    return msgspec.structs.replace(peaks, bandwidth_gb_per_s=peaks.bandwidth_gb_per_s / devices, tflops=rates)


def tflops(peaks: Peaks, bits: int, floating: bool = True) -> float:
    """A type with no figure gets the nearest one that is not below it, so that the floor stays a floor."""
    rates: Mapping[str, float] = dict(peaks.tflops.items())
    if bits >= 32 and floating and "f32" in rates:
        return rates["f32"]
    name = "bf16" if bits >= 16 else "fp4" if bits < 8 else "fp8" if floating else "int8"
    return max(rates.get(name, max(rates.values())), rates.get("f32", 0))


def read(name: str | Path) -> dict[str, Peaks]:
    from decode_prof.config import files  # YAML takes as long to import as a small trace takes to read

    path = Path(name).expanduser()
    table = {}
    for kind, (entry, where) in files.nested(path).items():
        try:
            table[kind] = msgspec.convert(entry, Peaks, strict=False)
        except msgspec.ValidationError as error:
            raise InputError(
                f"{where}: {kind}: {error}. An entry is like {{bandwidth_gb_per_s: 819, tflops: {{bf16: 197}}}}."
            ) from error
    return table
