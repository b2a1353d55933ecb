"""Collects the process's spans, and appends them to its rank's file."""

import contextlib
import logging
import socket
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import msgspec

from decode_prof import span_file, spans
from decode_prof.record import FORMAT_VERSION

_FLUSH_S = 0.25
_TEXT = 200  # characters kept of an argument that JSON cannot hold
_log = logging.getLogger(__name__)


class Recorder:
    """Rows wait in memory until there is a file."""

    def __init__(self) -> None:
        self.rows: list[tuple[Any, ...]] = []
        self.error: OSError | None = None
        self._file: IO[bytes] | None = None
        self._lock, self._closed = threading.Lock(), threading.Event()
        self._encoder = msgspec.json.Encoder(enc_hook=_plain)
        self._threads: dict[int, str] = {}

    def attach(self, path: Path, rank: int) -> None:
        offset_ns = max(time.time_ns() - time.perf_counter_ns() for _ in range(5))  # the reading with the least delay
        path.parent.mkdir(parents=True, exist_ok=True)
        self._file = path.open("wb")
        self._write(
            self._encoder.encode_lines([span_file.Header(FORMAT_VERSION, rank, socket.gethostname(), offset_ns)])
        )
        threading.Thread(target=self._flush_often, name="decode_prof spans", daemon=True).start()

    def flush(self) -> None:
        """Not while another flush is under way, which may be one that a signal handler has interrupted."""
        if self._closed.is_set():
            self.rows.clear()
        elif self._file and self._lock.acquire(timeout=_FLUSH_S):
            try:
                self._drain()
            finally:
                self._lock.release()

    def close(self) -> None:
        if spans.sink is self:
            spans.sink = None
        with self._lock:
            if self._file:
                self._drain()
                self._write(span_file.END)
                with contextlib.suppress(OSError):
                    self._file.close()
            self._file = None
            self._closed.set()

    def _flush_often(self) -> None:
        while not self._closed.wait(_FLUSH_S):
            self.flush()

    def _drain(self) -> None:
        rows = self.rows[:]
        del self.rows[: len(rows)]  # other threads only append
        if not rows:
            return
        alive = {thread.ident or 0: thread.name for thread in threading.enumerate()}
        notes = [{"threads": {lane: _text(name) for lane, name in alive.items()}}] * (alive != self._threads)
        self._threads = alive
        self._write(self._encoder.encode_lines(notes) + self._encoded(rows))

    def _encoded(self, rows: list[tuple[Any, ...]]) -> bytes:
        with contextlib.suppress(Exception):  # the user's values may be anything
            return self._encoder.encode_lines(rows)
        if len(rows) > 1:
            return self._encoded(rows[: len(rows) // 2]) + self._encoded(rows[len(rows) // 2 :])
        name, category, start_ns, end_ns, lane, *rest = rows[0]
        if rest and rest[0]:
            rest[0] = {_text(key): _text(value) for key, value in rest[0].items()}
        return self._encoder.encode_lines([(_text(name), _text(category), start_ns, end_ns, lane, *rest)])

    def _write(self, content: bytes) -> None:
        """After a failure the file may end within a line, so nothing more is added."""
        if self._file and not self.error:
            try:
                self._file.write(content)
                self._file.flush()
            except OSError as error:
                self.error = error
                _log.error("decode_prof: spans are no longer saved: %s", error)


@contextlib.contextmanager
def recording() -> Iterator[Recorder]:
    """The recorder that is already running, or a new one."""
    if isinstance(spans.sink, Recorder):
        yield spans.sink
        return
    spans.stop_in_forks()
    spans.sink = recorder = Recorder()
    with contextlib.closing(recorder):
        yield recorder


def _plain(value: Any) -> object:
    """Reading a device's array would wait for it, so only its type is kept."""
    if hasattr(value, "shape") and hasattr(value, "dtype"):
        is_scalar = type(value).__module__ == "numpy" and not value.shape
        return value.item() if is_scalar else f"{value.dtype}{list(value.shape)}"
    return _text(value)


def _text(value: object) -> str:
    try:
        return str(value)[:_TEXT].encode(errors="backslashreplace").decode()
    except Exception:
        return type(value).__name__
