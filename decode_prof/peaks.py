"""Looks up a device's peaks in the packaged table, and in a user's YAML file of the same form."""

from pathlib import Path

import msgspec

from decode_prof.errors import InputError
from decode_prof.record import Peaks


def packaged(kind: str) -> Peaks | None:
    return look_up(msgspec.json.decode(Path(__file__).with_suffix(".json").read_bytes(), type=dict[str, Peaks]), kind)


def look_up(table: dict[str, Peaks], kind: str) -> Peaks | None:
    """Whole names only: `NVIDIA L4` is the start of `NVIDIA L40`. Traces and JAX differ in their capitals."""
    return next((peaks for name, peaks in table.items() if name.lower() == kind.lower()), None)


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
