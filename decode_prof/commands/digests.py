"""Keeps a run's digest in its folder, so that a comparison need not read the trace again."""

import contextlib
import hashlib
from pathlib import Path

import msgspec

from decode_prof import run_folder
from decode_prof.analysis import digest
from decode_prof.analysis.digest import Digest
from decode_prof.record import RunRecord
from decode_prof.trace.locate import Location

FILE = ".digest.json"


class _Kept(msgspec.Struct):
    key: str
    digest: Digest


def _key(run: RunRecord, captures: list[list[Location]]) -> str:
    """The digest is only a cache, of these."""
    sizes = [(file.name, file.size()) for capture in captures for file in capture]
    return hashlib.sha256(msgspec.json.encode((digest.VERSION, run, sizes))).hexdigest()


def save(root: Location, run: RunRecord, captures: list[list[Location]], made: Digest) -> None:
    run_folder.write_file(Path(root.path, FILE), msgspec.json.encode(_Kept(_key(run, captures), made)))


def load(root: Location, run: RunRecord, captures: list[list[Location]]) -> Digest | None:
    if (root / FILE).is_file():
        with (root / FILE).open() as file, contextlib.suppress(msgspec.DecodeError, UnicodeDecodeError):
            kept = msgspec.json.decode(file.read(), type=_Kept)
            return kept.digest if kept.key == _key(run, captures) else None
    return None
