"""Where a run's files live, and how a new run folder is claimed."""

import itertools
import os
import re
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from decode_prof.errors import InputError, failing_to

CONFIG = "config.yml"
RECORD = "run.json"
CALIBRATION = "calibration.json"  # the record of a folder of tables
HLO = "hlo"
SPANS = "spans"
SECOND_CAPTURE = "command_buffers_off"  # a run folder of its own
CAPTURES = "plugins/profile"  # TensorBoard takes every folder in here for a capture, so nothing else goes in


def folder_name(text: str) -> str:
    """The text as one harmless path segment."""
    return re.sub(r"[^\w.+-]+", "-", text.replace("/", "--")).strip(".-") or "unnamed"


def writing(folder: Path) -> AbstractContextManager[None]:
    return failing_to(f"write to {folder}", "Choose another output folder.", OSError)


def ensure_writable(folder: Path) -> None:
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()


@contextmanager
def locked(folder: Path, wait: bool = True) -> Iterator[bool]:
    """Whether this process has the folder to itself, which it always does if it waits."""
    import filelock

    ensure_writable(folder)
    lock = filelock.FileLock(folder / ".lock")
    with writing(folder), suppress(filelock.Timeout):
        lock.acquire(blocking=wait)
    try:
        yield lock.is_locked
    finally:
        lock.release()


def dated() -> str:
    """The default name."""
    return time.strftime("%Y%m%d-%H%M%S")


def numbered(name: str) -> Iterator[str]:
    """The names that a run tries in turn."""
    return itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))


def claim(wanted: Path) -> Path:
    """Creates the wanted folder, or else the first free numbered one beside it. mkdir is atomic, so runs cannot tie."""
    ensure_writable(wanted.parent)
    with writing(wanted):
        return next(folder for folder in map(wanted.with_name, numbered(wanted.name)) if _created(folder))


def join(wanted: Path, rank: int, is_over: Callable[[Path], bool]) -> Path:
    """The wanted folder or the first numbered one beside it that holds no other run. Each rank's file is its claim."""
    for folder in map(wanted.with_name, numbered(wanted.name)) if wanted.name else ():
        with writing(folder):
            ranks = spans_files(folder)
            unclaimed_trace = not ranks and (folder / CAPTURES).exists()
            if unclaimed_trace or is_over(folder) or (rank == 0 and (folder / RECORD).exists()):
                continue
            (folder / SPANS).mkdir(parents=True, exist_ok=True)
            with suppress(FileExistsError):
                spans_file(folder, rank).touch(exist_ok=False)
                return folder
    raise InputError(f"cannot write a run to {wanted}. Choose another output folder.")


def spans_file(folder: Path, rank: int) -> Path:
    return folder / SPANS / f"rank-{rank}.jsonl"


def spans_files(folder: Path) -> list[Path]:
    return [path for path in (folder / SPANS).glob("*") if is_spans_file(path.name)]


def is_spans_file(name: str) -> bool:
    return re.fullmatch(r"rank-\d+\.jsonl", name) is not None


def trace_name(host: str, rank: int | None) -> str:
    return f"{'' if rank is None else f'p{rank}-'}{folder_name(host)}.xplane.pb"


def rank_of(host: str) -> int:
    """From the stem of a `trace_name`."""
    return int(match[1]) if (match := re.match(r"p(\d{1,9})-", host)) else 0


def _created(folder: Path) -> bool:
    try:
        folder.mkdir()
    except FileExistsError:
        return False
    return True


def write_file(path: Path, content: bytes, append: bool = False) -> None:
    """Writes the whole file or leaves the path as it was."""
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    with writing(path.parent):
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            if append:
                shutil.copyfile(path, partial)
            with partial.open("ab" if append else "wb") as file:
                file.write(content)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
