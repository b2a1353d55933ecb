"""Protobuf's wire format: field by field to skip what is not needed, and as arrays for the events."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from decode_prof.trace.columns import DamagedError
from decode_prof.trace.form import Ints

_FIXED_SIZES = {1: 8, 5: 4}  # by wire type
MAX_FIELDS = 1_000_000  # planes in a file, or lines in a plane


class Field(NamedTuple):
    number: int
    at: int  # where its tag is
    value: int  # of a varint
    start: int  # of its payload
    end: int


def varint(data: memoryview, position: int, limit: int) -> tuple[int, int]:
    """The value at the position, and the position after it."""
    value = 0
    for count, byte in enumerate(data[position : min(position + 10, limit)]):
        value |= (byte & 127) << 7 * count
        if byte < 128:
            return value, position + count + 1
    raise DamagedError("it is cut short" if position + 10 > len(data) else "a number in it has no end")


def fields(data: memoryview, position: int, limit: int) -> Iterator[Field]:
    for _ in range(MAX_FIELDS):
        if position >= limit:
            return
        tag, start = varint(data, position, limit)
        number, wire_type, value = tag >> 3, tag & 7, 0
        if wire_type == 0 and number:
            value, end = varint(data, start, limit)
        elif wire_type == 2 and number:
            size, start = varint(data, start, limit)
            end = start + size
        elif wire_type in _FIXED_SIZES and number:
            end = start + _FIXED_SIZES[wire_type]
        else:
            raise DamagedError(f"byte {position} starts no protobuf field")
        if end > limit:
            raise DamagedError("it is cut short" if limit == len(data) else f"the field at byte {position} overruns")
        yield Field(number, position, value, start, end)
        position = end
    raise DamagedError(f"it has more than {MAX_FIELDS} planes or lines")


class Varints:
    """Reads the varints at many positions of a buffer at once."""

    def __init__(self, content: bytes) -> None:
        padded = content + bytes(32)
        self.bytes = np.frombuffer(padded, np.uint8)
        self._words = np.ndarray((len(padded) - 7,), "<u8", padded, strides=(1,))  # the 8 bytes from each position

    def byte(self, position: Ints) -> NDArray[np.uint8]:
        return self.bytes.take(position, mode="clip")  # damage may lead anywhere; the caller checks where it ends up

    def read(self, position: Ints) -> tuple[Ints, Ints]:
        """The values as int64, and the positions after them."""
        first = self.byte(position)
        if not len(first) or first.max() < 128:
            return first.astype(np.int64), position + 1
        word = self._words[position.clip(0, len(self._words) - 1)]
        stops = ~word & 0x8080808080808080
        used = stops ^ (stops - 1)  # the bits up to the first byte that ends the number
        after = position + (np.bitwise_count(used) >> 3)
        word &= used
        word = (word & 0x007F007F007F007F) | (word & 0x7F007F007F007F00) >> 1
        word = (word & 0x00003FFF00003FFF) | (word & 0x3FFF00003FFF0000) >> 2
        word = (word & 0x000000000FFFFFFF) | (word & 0x0FFFFFFF00000000) >> 4
        if len(long := np.flatnonzero(stops == 0)):
            ninth = self.byte(after[long]).astype(np.uint64)
            tenth = self.byte(after[long] + 1) * (ninth >> 7)
            word[long] |= (ninth & 127) << 56 | tenth << 63
            after[long] += 1 + (ninth >> 7).astype(np.int64)
        return word.view(np.int64), after
