"""A rank's file of spans: JSON lines, of which any complete ones can be read.

The first is a `Header`. Each further one is a `Row`, as an array, or a `Note`.
"""

import os
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from decode_prof.errors import InputError
from decode_prof.record import FORMAT_VERSION

END = b'{"closed":true}\n'


class Header(msgspec.Struct, frozen=True):
    format_version: int
    rank: int
    host: str
    epoch_offset_ns: int  # added to a span's time, it gives the time since 1970


class Row(msgspec.Struct, frozen=True, array_like=True, gc=False):
    name: Any
    category: Any
    start_ns: int
    end_ns: int | None  # None for an instant
    lane: int  # a thread, or if negative an asyncio task. Spans of one lane nest
    args: dict[str, Any] | None = None
    error: str | None = None
    parent: tuple[int, int] | None = None  # the lane and start of the span that it was started under


class Note(msgspec.Struct, frozen=True):
    threads: dict[int, str] = {}
    closed: bool = False


class RankSpans(NamedTuple):
    header: Header
    rows: list[Row]
    threads: dict[int, str]
    closed: bool  # if not, the process is still running or was killed


def is_closed(path: Path) -> bool:
    with path.open("rb") as file:
        file.seek(max(file.seek(0, os.SEEK_END) - len(END), 0))
        return file.read() == END


def parse(content: bytes, name: str) -> RankSpans | None:
    """None for a file that ends before its header does."""
    first, _, rest = content[: content.rfind(b"\n") + 1].partition(b"\n")
    if not first:
        return None
    try:
        header = msgspec.json.decode(first, type=Header)
        if header.format_version > FORMAT_VERSION:
            raise InputError(f"{name} has format {header.format_version}, which this release cannot read: upgrade.")
        lines = msgspec.json.Decoder(Row | dict[str, Any]).decode_lines(rest)
        notes = msgspec.convert([line for line in lines if type(line) is dict], list[Note], str_keys=True)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(f"{name} is not a file of spans ({error}). Move it away to read the rest.") from error
    threads = {lane: thread for note in notes for lane, thread in note.threads.items()}
    return RankSpans(header, [line for line in lines if type(line) is Row], threads, any(note.closed for note in notes))
