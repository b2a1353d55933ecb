"""Planes, lines and events: the structure that an xplane and JAX's JSON export of it share."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from decode_prof.trace import columns
from decode_prof.trace.form import Ints

ABSENT = -(2**63)  # a stat that an event does not have
MAX_PS = 2**61  # 26 days, which leaves room to add two times


def _anything(_: str) -> bool:
    return True


@dataclass(frozen=True)
class Query:
    """Which events to read, and which of their stats. Whatever no query asks for is never decoded."""

    lines: Callable[[str], object] = _anything
    names: Callable[[str], object] = _anything
    numbers: tuple[str, ...] = ()  # as int64, so an unsigned id may read as negative
    texts: tuple[str, ...] = ()  # as codes for Plane.text
    having: str | None = None  # keep only the events with this stat


@dataclass(frozen=True)
class Events:
    kind: Ints  # into Plane.kinds
    line: Ints  # into Plane.lines
    start_ps: Ints
    duration_ps: Ints
    stats: dict[str, Ints] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.kind)

    def __getitem__(self, rows: Ints | NDArray[np.bool_] | slice) -> "Events":
        stats = {name: column[rows] for name, column in self.stats.items()}
        return Events(self.kind[rows], self.line[rows], self.start_ps[rows], self.duration_ps[rows], stats)

    @property
    def end_ps(self) -> Ints:
        return self.start_ps + self.duration_ps

    def stat(self, name: str) -> Ints:
        return self.stats[name] if name in self.stats else np.broadcast_to(np.int64(ABSENT), len(self))

    def ordered(self) -> "Events":
        return self[columns.nesting_order(self.start_ps, self.end_ps)]

    def self_ps(self) -> Ints:
        if not len(self) or self.line.min() == self.line.max():
            return columns.self_times(self.start_ps, self.duration_ps)
        own = np.empty_like(self.duration_ps)
        for _, rows in columns.rows_by(self.line):
            own[rows] = columns.self_times(self.start_ps[rows], self.duration_ps[rows])
        return own

    def enclosing(self, line: Ints, time_ps: Ints) -> Ints:
        """For each moment on a line, the innermost event of that line that holds it, or -1."""
        found = np.full(len(line), -1)
        own_rows = dict(columns.rows_by(self.line))
        for index, asked in columns.rows_by(line):
            if (rows := own_rows.get(index)) is not None:
                start = self.start_ps[rows]
                found[asked] = columns.take(
                    rows, columns.enclosing(start, start + self.duration_ps[rows], time_ps[asked])
                )
        return found


def concatenate(parts: Sequence[Events]) -> Events:
    """The parts, which have the same stats, as one."""
    if not parts:
        empty = np.empty(0, np.int64)
        return Events(empty, empty, empty, empty)
    heads = ((part.kind, part.line, part.start_ps, part.duration_ps) for part in parts)
    kind, line, start, duration = map(np.concatenate, zip(*heads, strict=True))
    return Events(kind, line, start, duration, {n: np.concatenate([p.stats[n] for p in parts]) for n in parts[0].stats})


def as_number(value: object) -> int:
    """A stat's value as it is stored in a column of numbers."""
    try:
        number = int(value) if isinstance(value, int | float | str) else ABSENT
    except (ValueError, OverflowError):
        return ABSENT
    return (number - ABSENT) % 2**64 + ABSENT


def optional(number: int | np.integer) -> int | None:
    return None if number == ABSENT else int(number)


def program_id(number: int | np.integer) -> str:
    return "" if number == ABSENT else str(int(number) % 2**64)


class Plane(Protocol):
    """One device, or the threads of the host."""

    @property
    def name(self) -> str: ...

    @property
    def lines(self) -> Sequence[str]: ...

    @property
    def kinds(self) -> Sequence[str]:
        """The name of each kind of event."""

    @property
    def stats(self) -> Mapping[str, object]: ...

    def select(self, *queries: Query) -> list[Events]:
        """The answer to each query, from one pass over the events."""

    def text(self, code: int | np.integer) -> str: ...

    def describe(self, events: Events, row: int) -> Mapping[str, object]:
        """The stats that the event shares with all runs of its op, and its short name under `display_name`."""
