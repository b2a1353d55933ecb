"""A Chrome trace in JSON as planes: each process is a plane and each thread a line."""

import collections
import functools
import mmap
from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np

from decode_prof.trace import planes
from decode_prof.trace.columns import DamagedError
from decode_prof.trace.form import Ints
from decode_prof.trace.planes import ABSENT, MAX_PS, Events, Query

_ROW = "row in the plane"


class Event(msgspec.Struct, gc=False):
    ph: str = ""
    cat: str = ""
    name: str = ""
    pid: int | str = 0
    tid: int | str = 0
    ts: float = 0.0
    dur: float = 0.0
    args: msgspec.Raw = msgspec.Raw(b"{}")  # most of the file, and decoded only for the events that are asked for


class _DeviceProperties(msgspec.Struct):
    name: str = ""


class Document(msgspec.Struct, rename="camel"):
    trace_events: list[Event] | None = None
    device_properties: list[_DeviceProperties] = []
    base_time_nanoseconds: int = 0


def load(mapped: mmap.mmap) -> Document:
    content = memoryview(mapped)[3 if mapped[:3] == b"\xef\xbb\xbf" else 0 :]
    document = _decode(msgspec.json.Decoder(Document | list[Event], strict=False), [content])[0]
    return document if isinstance(document, Document) else Document(document)


def processes(events: Sequence[Event]) -> list["JsonPlane"]:
    labels, spans = {}, collections.defaultdict(list)
    for event in events:
        if event.ph == "X":
            spans[event.pid].append(event)
        elif event.ph == "M":
            thread = event.tid if event.name == "thread_name" else 0
            labels[event.name, event.pid, thread] = str(_arguments(event).get("name", ""))
    origin_us = min((group[0].ts for group in spans.values()), default=0.0)
    return [
        JsonPlane(labels.get(("process_name", pid, 0), ""), group, origin_us, labels) for pid, group in spans.items()
    ]


class JsonPlane:
    """`origin_us` is subtracted from every time, since a time since 1970 overflows in picoseconds."""

    def __init__(
        self, name: str, events: list[Event], origin_us: float, labels: Mapping[Any, str] | None = None
    ) -> None:
        self.name, self._events, self._origin_us = name, events, origin_us
        self.stats: Mapping[str, object] = {}
        self.kinds, self._kind = _numbered(list(map(attrgetter("name"), events)))
        self.threads, self._line = _numbered(list(map(attrgetter("pid", "tid"), events)))
        self.lines = [(labels or {}).get(("thread_name", *thread), "") for thread in self.threads]
        self._codes: dict[str, int] = {}
        self._texts: list[str] = []

    def select(self, *queries: Query) -> list[Events]:
        return [self._answer(query) for query in queries]

    def text(self, code: int | np.integer) -> str:
        return "" if code == ABSENT else self._texts[code]

    def describe(self, events: Events, row: int) -> Mapping[str, object]:
        event = self._events[events.stats[_ROW][row]]
        return _arguments(event) | {"display_name": event.name}

    def _answer(self, query: Query) -> Events:
        lines = np.array([bool(query.lines(name)) for name in self.lines], bool)
        kinds = np.array([bool(query.names(name)) for name in self.kinds], bool)
        rows = np.flatnonzero(lines[self._line] & kinds[self._kind])
        chosen = [self._events[row] for row in rows.tolist()]
        start_ps, duration_ps = self._picoseconds(chosen, "ts", self._origin_us), self._picoseconds(chosen, "dur", 0)
        answer = Events(self._kind[rows], self._line[rows], start_ps, duration_ps.clip(0), {_ROW: rows})
        if names := (*query.numbers, *query.texts):
            arguments = _decode(_decoder(names), list(map(attrgetter("args"), chosen)))
            for name in names:
                values = list(map(attrgetter(name), arguments))
                answer.stats[name] = self._text_codes(values) if name in query.texts else _numbers(values)
        self._texts = list(self._codes)
        return answer if query.having is None else answer[answer.stat(query.having) != ABSENT]

    def _text_codes(self, values: list[object]) -> Ints:
        codes = self._codes
        return np.array(
            [ABSENT if text is None else codes.setdefault(str(text), len(codes)) for text in values], np.int64
        )

    @staticmethod
    def _picoseconds(events: list[Event], field: str, origin_us: float) -> Ints:
        times = (np.fromiter(map(attrgetter(field), events), np.float64, len(events)) - origin_us) * 1e6
        if not (np.abs(times) < MAX_PS).all():
            raise DamagedError("an event has an impossible time")
        return times.round().astype(np.int64)


def _numbered(values: list[Any]) -> tuple[list[Any], Ints]:
    numbers = {value: number for number, value in enumerate(dict.fromkeys(values))}
    return list(numbers), np.fromiter(map(numbers.__getitem__, values), np.int32, len(values))


def _numbers(values: list[Any]) -> Ints:
    try:
        return np.fromiter(map(int, values), np.int64, len(values))
    except (TypeError, ValueError, OverflowError):
        return np.array([ABSENT if value is None else planes.as_number(value) for value in values], np.int64)


@functools.cache
def _decoder(names: tuple[str, ...]) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(msgspec.defstruct("Arguments", [(name, Any, None) for name in names], gc=False))


def _arguments(event: Event) -> dict[str, object]:
    return _decode(_ANY_ARGUMENTS, [event.args])[0] or {}


_ANY_ARGUMENTS = msgspec.json.Decoder(dict | None)


def _decode(decoder: msgspec.json.Decoder[Any], contents: list[Any]) -> list[Any]:
    try:
        return list(map(decoder.decode, contents))
    except RecursionError as error:
        raise DamagedError("its JSON nests about a thousand levels deep or more") from error
    except msgspec.ValidationError as error:
        raise DamagedError(f"its JSON is not laid out as a Chrome trace: {error}") from error
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise DamagedError("it is cut short" if "truncated" in str(error) else str(error)) from error
