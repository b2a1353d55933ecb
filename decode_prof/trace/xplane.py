"""An xplane file as planes. A line is skipped by its length prefix until a query needs it."""

import functools
import mmap
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from decode_prof.trace import planes, protos, wire, xevents
from decode_prof.trace.columns import DamagedError
from decode_prof.trace.form import Ints
from decode_prof.trace.planes import ABSENT, MAX_PS, Events, Query


class _Line(NamedTuple):
    name: str
    timestamp_ns: int
    start: int  # of its events
    end: int


class XPlane:
    def __init__(self, space: "XSpace", start: int, end: int) -> None:
        self._space, self._end = space, end
        self._tables_start = end
        self._lines: list[_Line] = []
        self._inline_texts: dict[str, int] = {}
        self._converted = functools.lru_cache(maxsize=1 << 16)(self._convert)
        self.name = ""
        for field in wire.fields(space.data, start, end):
            if field.number == 2:
                self.name = protos.text(space.data[field.start : field.end])
            elif field.number == 3:
                self._lines.append(_line(space.data, field.start, field.end))
            elif field.number > 3 and self.name:
                self._tables_start = field.at
                break
        self.lines = [line.name for line in self._lines]

    @functools.cached_property
    def _tables(self) -> Any:
        tables = protos.parse("PlaneTables", self._space.data[self._tables_start : self._end])
        if tables.lines:
            raise DamagedError(f"the fields of plane {self.name} are not in the order that XLA writes")
        return tables

    @functools.cached_property
    def _metadata(self) -> tuple[Ints, list[Any]]:
        entries = sorted(self._tables.kinds, key=lambda entry: entry.key)
        return np.array([entry.key for entry in entries], np.int64), [entry.value for entry in entries]

    @functools.cached_property
    def _texts(self) -> dict[int, str]:
        """Stat names, which are also the texts that stats refer to. Texts stored in place join under negative codes."""
        return {entry.key: protos.text(entry.value.name) for entry in self._tables.stat_names}

    @functools.cached_property
    def kinds(self) -> list[str]:
        return [protos.text(metadata.name) for metadata in self._metadata[1]]

    @functools.cached_property
    def stats(self) -> Mapping[str, object]:
        return self._named(self._tables.stats)

    def kind_stats(self, kind: int) -> dict[str, object]:
        metadata = self._metadata[1][kind]
        return self._named(metadata.stats) | {"display_name": protos.text(metadata.display_name)}

    def describe(self, events: Events, row: int) -> Mapping[str, object]:
        return self.kind_stats(events.kind[row])

    def text(self, code: int | np.integer) -> str:
        return self._texts.get(int(code), "")

    def select(self, *queries: Query) -> list[Events]:
        ids = {name: key for key, name in self._texts.items() if key > 0}
        masks = [np.array([bool(query.names(name)) for name in self.kinds], bool) for query in queries]
        answers: list[list[Events]] = [[] for _ in queries]
        for index, line in enumerate(self._lines):
            asking = [
                (query, mask, answer)
                for query, mask, answer in zip(queries, masks, answers, strict=True)
                if query.lines(line.name) and mask.any() and (query.having is None or query.having in ids)
            ]
            for piece, events in self._pieces(index) if asking else ():
                for query, mask, answer in asking:
                    answer.append(self._answer(query, piece, events, np.flatnonzero(mask[events.kind]), ids))
        return [planes.concatenate(answers.pop(0)) for _ in queries]

    def _pieces(self, index: int) -> Iterator[tuple[xevents.Piece, Events]]:
        line, keys = self._lines[index], self._metadata[0]
        origin_ps, start = (line.timestamp_ns - self._space.origin_ns) * 1000, line.start
        dense = keys[-1] - keys[0] == len(keys) - 1
        for serialized, end in xevents.pieces(self._space.data, line.start, line.end):
            self._space.release(start, end)
            start = end
            if not serialized:
                continue
            piece = xevents.Piece(serialized)
            kind = (piece.kind - keys[0] if dense else keys.searchsorted(piece.kind)).clip(0, len(keys) - 1)
            if (keys[kind] != piece.kind).any():
                raise DamagedError(f"an event on {self.name} has no name")
            earliest, latest = origin_ps + int(piece.offset_ps.min()), origin_ps + int(piece.offset_ps.max())
            if max(abs(origin_ps), -earliest, latest, piece.duration_ps.max()) > MAX_PS:
                raise DamagedError(f"an event on {self.name} has an impossible time")
            lines = np.full(len(kind), index, np.int32)
            yield piece, Events(kind.astype(np.int32), lines, piece.offset_ps + origin_ps, piece.duration_ps.clip(0))

    def _answer(self, query: Query, piece: xevents.Piece, events: Events, rows: Ints, ids: dict[str, int]) -> Events:
        names = [name for name in (*query.numbers, *query.texts) if name in ids]
        found = piece.stats(rows, {ids[name]: name in query.texts for name in names}, self._converted)
        answer = events[rows]
        answer.stats.update({name: found[ids[name]] for name in names})
        return answer if query.having is None else answer[answer.stat(query.having) != ABSENT]

    def _convert(self, stat: bytes, as_text: bool) -> int:
        value = self._value(protos.parse("Stat", stat))
        if not as_text:
            return planes.as_number(value)
        code = self._inline_texts.setdefault(str(value), -1 - len(self._inline_texts))
        self._texts[code] = str(value)
        return code

    def _named(self, stats: Iterable[Any]) -> dict[str, object]:
        return {self.text(stat.id): self._value(stat) for stat in stats}

    def _value(self, stat: Any) -> object:
        for field, value in stat.ListFields():
            if field.name != "id":
                return (
                    self.text(value) if field.name == "ref" else protos.text(value) if field.name == "text" else value
                )
        return ""


@dataclass
class XSpace:
    mapped: mmap.mmap

    def __post_init__(self) -> None:
        self.data = memoryview(self.mapped)
        self.planes: list[XPlane] = []
        self.complaints: list[str] = []  # the errors and warnings of the profiler that wrote it
        for field in wire.fields(self.data, 0, len(self.data)):
            if field.number == 1:
                self.planes.append(XPlane(self, field.start, field.end))
            elif field.number in (2, 3):
                self.complaints.append(protos.text(self.data[field.start : field.end]))
        # Some writers count from 1970, which overflows in picoseconds.
        stamps = [line.timestamp_ns for plane in self.planes for line in plane._lines if line.start < line.end]
        self.origin_ns = min(stamps, default=0)

    def release(self, start: int, end: int) -> None:
        """Gives back the pages that have been read, so that memory does not grow with the file."""
        if hasattr(mmap, "MADV_DONTNEED"):
            start -= start % mmap.PAGESIZE
            self.mapped.madvise(mmap.MADV_DONTNEED, start, end - start)


def _line(data: memoryview, start: int, end: int) -> _Line:
    name, timestamp_ns = "", 0
    for field in wire.fields(data, start, end):
        if field.number == 2:
            name = protos.text(data[field.start : field.end])
        elif field.number == 3:
            timestamp_ns = planes.as_number(field.value)
        elif field.number == 4:
            return _Line(name, timestamp_ns, field.at, end)
    return _Line(name, timestamp_ns, end, end)
