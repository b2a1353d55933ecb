"""Decodes the events of an xplane line into columns, a cache-sized piece at a time."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np

from decode_prof.trace import protos, wire
from decode_prof.trace.columns import DamagedError
from decode_prof.trace.form import Ints
from decode_prof.trace.planes import ABSENT

PIECE_BYTES = 2 << 20
_KIND, _OFFSET, _DURATION, _FIELD_4 = 0x08, 0x10, 0x18, 0x22  # field 4 is a line's event, and also an event's stat
_UNSIGNED, _SIGNED, _REF = 0x18, 0x20, 0x38
_RESYNC_HOPS = 200  # more than an event has stats


def pieces(data: memoryview, start: int, end: int) -> Iterator[tuple[list[bytes], int]]:
    """The line's serialized events in pieces, each with the position at which it ends."""
    while start < end:
        for cut in (_likely_boundary(data, start + PIECE_BYTES, end), end):
            try:
                events = protos.parse("RawEvents", data[start:cut]).events[:]
                break
            except DamagedError:  # only a cut between two fields parses, so a wrong guess cannot pass
                if cut == end:
                    raise
        yield events, cut
        start = cut


def _likely_boundary(data: memoryview, near: int, end: int) -> int:
    """A chain of length prefixes that starts inside an event, on one of its stats, runs on into the chain of events."""
    for start in range(near, min(near + PIECE_BYTES, end)):
        position = start
        for _ in range(_RESYNC_HOPS):
            if position + 12 > end or data[position] != _FIELD_4:
                break
            size, position = wire.varint(data, position + 1, end)
            position += size
        else:
            return min(position, end)
    return end


class Piece:
    """Some events. Their heads are decoded at once and their stats on demand."""

    def __init__(self, events: list[bytes]) -> None:
        if not self._decode(events):  # not in XLA's order of fields, which protobuf's own writer restores
            parsed = [protos.parse("Event", event) for event in events]
            for event in parsed:
                event.DiscardUnknownFields()
            self._decode([event.SerializeToString() for event in parsed])

    def _decode(self, events: list[bytes]) -> bool:
        self._varints = varints = wire.Varints(b"".join(events))
        sizes = np.fromiter(map(len, events), np.int64, len(events))
        self._end = end = sizes.cumsum()
        position, heads = end - sizes, []
        for tag in (_KIND, _OFFSET, _DURATION):
            present = (varints.byte(position) == tag) & (position < end)
            value, after = varints.read(position + 1)
            heads.append(value * present)
            position = np.where(present, after, position)
        self.kind, self.offset_ps, self.duration_ps = heads
        self._stats_start = position
        stats_follow = (position < end) & (varints.byte(position) == _FIELD_4)
        # An offset is always written, so an event without one has it somewhere else, or is a total and not an event.
        has_offset = self.offset_ps.all() or all(
            _has_offset(events[row]) for row in np.flatnonzero(self.offset_ps == 0)
        )
        return bool(has_offset and ((position == end) | stats_follow).all())

    def stats(self, rows: Ints, as_text: Mapping[int, bool], other: Callable[[bytes, bool], int]) -> dict[int, Ints]:
        """A column for each stat id of `as_text`. `other` converts a stat that is stored in an unusual type."""
        varints, found = self._varints, {stat: np.full(len(rows), ABSENT) for stat in as_text}
        if not found:
            return found
        index, position, end = np.arange(len(rows)), self._stats_start[rows], self._end[rows]
        while True:  # the first stat of every event, then the second, and so on
            more = (position < end) & (varints.byte(position) == _FIELD_4)
            if not more.all():
                index, position, end = index[more], position[more], end[more]
            if not len(index):
                return found
            size, start = varints.read(position + 1)
            position = start + size
            if (size < 0).any() or (size > end - start).any():
                raise DamagedError("a stat overruns its event")
            stat_id, value_at = varints.read(start + 1)
            alike = stat_id.min() == stat_id.max()  # the events of a line mostly list the same stats in the same order
            for stat in as_text.keys() & stat_id[:1].tolist() if alike else as_text:
                mine = slice(None) if alike else np.flatnonzero(stat_id == stat)
                tag, (value, _) = varints.byte(value_at[mine]), varints.read(value_at[mine] + 1)
                usual = tag == _REF if as_text[stat] else (tag == _UNSIGNED) | (tag == _SIGNED)
                if not usual.all():
                    spans = zip(start[mine][~usual].tolist(), position[mine][~usual].tolist(), strict=True)
                    value[~usual] = [other(varints.bytes[first:last].tobytes(), as_text[stat]) for first, last in spans]
                found[stat][index[mine]] = value


def _has_offset(event: bytes) -> bool:
    view = memoryview(event)
    position = wire.varint(view, 1, len(event))[1] if event[:1] == b"\x08" else 0
    return event[position : position + 1] == b"\x10"
