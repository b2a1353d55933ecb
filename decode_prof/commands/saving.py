"""Writes a file that the user named."""

from collections.abc import Sequence
from pathlib import Path

from decode_prof import run_folder
from decode_prof.errors import InputError
from decode_prof.trace.locate import Location, is_trace


def save(content: bytes, out: str, inputs: Sequence[str]) -> None:
    """Replaces a file of that name, unless it is an input or a recording, which cannot be made again."""
    path = Path(out).expanduser()
    recording = path.name in (run_folder.RECORD, run_folder.CONFIG, run_folder.CALIBRATION) or run_folder.is_spans_file(
        path.name
    )
    is_input = path.resolve() in (Path(each).expanduser().resolve() for each in inputs)
    if "://" in out or path.is_dir() or recording or (path.exists() and (is_input or is_trace(Location(path.name)))):
        raise InputError(f"{out} must name a local file that is neither an input nor part of a run.")
    run_folder.write_file(path, content)
