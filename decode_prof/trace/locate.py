"""Finds the captures under a path, on this machine or behind an fsspec URL."""

import collections
import os
import posixpath
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from decode_prof.errors import InputError, failing_to
from decode_prof.trace import files

_XPLANE = re.compile(r"\.xplane\.(pb|riegeli)(\.gz)?$")
_TRACE = re.compile(rf"{_XPLANE.pattern}|[._]trace\.json(\.gz)?$")
_RANK = re.compile(r"(\w*rank|dp\d+_tp|host|worker|node|process)[-_]?\d+", re.IGNORECASE)
_TIMESTAMP = re.compile(r"\d{9,}(\.\d+)?")
_MAX_FILES = 100_000


@dataclass(frozen=True)
class Location:
    """A file or folder. Local ones do without fsspec, which is slow to import."""

    path: str
    remote: Any = None  # its fsspec file system

    @classmethod
    def parse(cls, name: str | os.PathLike[str]) -> "Location":
        if "://" not in str(name):
            return cls(Path(name).expanduser().resolve().as_posix())
        import fsspec

        with failing_to(f"read {name}"):
            system, path = fsspec.core.url_to_fs(name)
        return cls(path, None if getattr(system, "local_file", False) else system)

    def __str__(self) -> str:
        return str(self.remote.unstrip_protocol(self.path)) if self.remote else self.path

    def __truediv__(self, name: str) -> "Location":
        return Location(posixpath.join(self.path, name), self.remote)

    @property
    def name(self) -> str:
        return posixpath.basename(self.path.rstrip("/"))

    @property
    def parent(self) -> "Location":
        return Location(posixpath.dirname(self.path.rstrip("/")), self.remote)

    @property
    def is_capture(self) -> bool:
        """Whether it is one of the folders in plugins/profile."""
        return self.parent.name == "profile"

    def is_file(self) -> bool:
        with failing_to(f"read {self}"):
            return bool(self.remote.isfile(self.path) if self.remote else Path(self.path).is_file())

    def size(self) -> int:
        with failing_to(f"read {self}"):
            return int(self.remote.size(self.path) if self.remote else Path(self.path).stat().st_size)

    def modified(self) -> float:
        return 0.0 if self.remote else Path(self.path).stat().st_mtime

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        with (
            failing_to(f"read {self}", kind=OSError),
            self.remote.open(self.path) if self.remote else Path(self.path).open("rb") as file,
        ):
            yield file

    def files(self) -> list["Location"]:
        """Those under it, if it is a folder."""
        return list(self.walk()) if self._is_folder() else []

    def _is_folder(self) -> bool:
        with failing_to(f"read {self}"):
            return bool(self.remote.isdir(self.path) if self.remote else Path(self.path).is_dir())

    def walk(self) -> Iterator["Location"]:
        with failing_to(f"read {self}"):
            if not self._is_folder():
                raise InputError(f"{self} does not exist. Name a run folder, a folder of traces, or a trace file.")
            for folder, _, names in self.remote.walk(self.path) if self.remote else os.walk(self.path):
                yield from (Location(posixpath.join(folder, name), self.remote) for name in sorted(names))


def captures(root: Location) -> list[list[Location]]:
    """The files of each capture, the newest capture last. A capture's files are its hosts or ranks."""
    if root.is_file():
        return [[root]]
    by_folder = collections.defaultdict(list)
    for file in _trace_files(root):
        folder = file.parent
        while _RANK.fullmatch(folder.name) and len(folder.path) > len(root.path) and not folder.is_capture:
            folder = folder.parent  # rank_0/ and rank_1/ are one capture
        by_folder[folder].append(file)
    found = [capture for group in by_folder.values() for capture in _by_turn(_without_twins(group))]
    if not found:
        raise InputError(f"{root} holds no trace: no .xplane.pb, JAX .trace.json or PyTorch trace is in or under it.")
    return sorted(found, key=lambda capture: (max(file.modified() for file in capture), capture[0].path))


def is_trace(file: Location) -> bool:
    return _TRACE.search(file.name) is not None


def stem(file: Location) -> str:
    return re.sub(r"(\.pt)?(\.xplane|\.trace)?(\.pb|\.json|\.riegeli)?(\.gz)?$", "", file.name, count=1)


def _trace_files(root: Location) -> Iterator[Location]:
    for count, file in enumerate(root.walk()):
        if count == _MAX_FILES:
            raise InputError(f"{root} holds more than {_MAX_FILES} files. Name the folder that the trace is in.")
        if file.name.startswith(".") or not file.is_file():
            continue
        if is_trace(file):
            yield file
        elif not file.parent.is_capture:  # viewers keep their caches beside the traces there
            with file.open() as content:
                if files.looks_like_trace(content.read(4096)):
                    yield file


def _without_twins(group: list[Location]) -> list[Location]:
    """One file for each host: the xplane rather than its JSON export, and the unpacked copy rather than the packed."""
    best: dict[tuple[Location, str], Location] = {}
    for file in sorted(group, key=lambda file: (not _XPLANE.search(file.name), file.name.endswith(".gz"))):
        best.setdefault((file.parent, stem(file)), file)
    kept = [file for file in best.values() if stem(file) != "perfetto_trace" or len(best) == 1]
    return sorted(kept, key=lambda file: file.path)


def _by_turn(group: list[Location]) -> list[list[Location]]:
    """PyTorch writes all captures into one folder, with the time in each name. A rank's nth file is of the nth."""
    turns: collections.Counter[str] = collections.Counter()
    found = collections.defaultdict(list)
    for file in group:
        rank = posixpath.join(file.parent.path, _TIMESTAMP.sub("", file.name))
        found[turns[rank]].append(file)
        turns[rank] += 1
    return list(found.values())
