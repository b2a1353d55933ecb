"""CSV that is safe to open in a spreadsheet, and that still reads after one has saved it."""

import csv
import io
import lzma
import math
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from decode_prof.errors import InputError, failing_to
from decode_prof.names import BOOLEANS

MAX_BYTES = 128 << 20
_FORMULA_STARTS = ("=", "+", "-", "@")
_WHOLE = re.compile(r"\d{1,15}(?=([.,]00?)?$)")  # `1.000` may be a thousand


def write(header: Iterable[str], rows: Iterable[Iterable[object]]) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(header)
    writer.writerows(map(_cell, row) for row in rows)
    return text.getvalue().encode(errors="replace")


def _cell(value: object) -> object:
    if isinstance(value, str):
        value = value.replace("\r", " ")  # the csv module would leave it unquoted, where it ends a row
        return f"'{value}" if value.lstrip().startswith(_FORMULA_STARTS) else value  # a spreadsheet would run it
    if isinstance(value, float):
        return f"{value:.6f}".rstrip("0").rstrip(".")
    return str(value).lower() if isinstance(value, bool) else value


class Sheet:
    """A table whose columns are found by name. Each reader gives a whole column, or names the row at fault."""

    def __init__(self, path: Path, landmarks: Sequence[str]) -> None:
        """The header is the first line with one of the landmarks in it."""
        self.path = path
        text = _text(path)
        self.has_minus = text.count("-") > text.count("e-") + text.count("E-")  # besides those of exponents
        lines = text.splitlines(keepends=True)
        start = next((n for n, line in enumerate(lines) if any(name in line.lower() for name in landmarks)), None)
        if start is None:
            raise InputError(f"{path}, row 1: no header names a column like {landmarks[0]}. Is it CSV in UTF-8?")
        reader = csv.reader(lines[start:], delimiter=max(",;\t", key=lines[start].count), skipinitialspace=True)
        try:
            (self._header_row, header), *rows = (
                (number, row) for number, row in enumerate(reader, start + 1) if _has_text(row)
            )
        except csv.Error as error:
            raise InputError(f"{path}, row {start + reader.line_num}: {error}. Look for an unclosed quote.") from error
        self.header = [name.strip().lower() for name in header]
        self._numbers, self._rows = [number for number, _ in rows], [row for _, row in rows]
        self._mark = ""  # the decimal mark, once one has been seen
        self._check_shape()

    def __len__(self) -> int:
        return len(self._rows)

    def fault(self, index: int, problem: str) -> InputError:
        return InputError(f"{self.path}, row {self._numbers[index]}: {problem}")

    def texts(self, name: str) -> list[str]:
        if name not in self.header:
            raise InputError(f"{self.path}, row {self._header_row}: the column {name} is missing.")
        column = self.header.index(name)
        return [row[column].strip() for row in self._rows]

    def whole(self, name: str, least: int = 1) -> list[int]:
        texts = self.texts(name)
        found = {text: int(match[0]) if (match := _WHOLE.match(text)) else -1 for text in dict.fromkeys(texts)}
        for text, value in found.items():
            if value < least:
                problem = f"{name} is {text!r}, but must be a whole number of {least} or more, with no separators."
                raise self.fault(texts.index(text), problem)
        return [found[text] for text in texts]

    def flags(self, name: str) -> list[bool]:
        known = BOOLEANS | {"1": True, "0": False}
        texts = self.texts(name)
        for index, text in enumerate(texts):
            if text.lower() not in known:
                raise self.fault(index, f"{name} is {text!r}, but must be True or False.")
        return [known[text.lower()] for text in texts]

    def amounts(self, name: str) -> list[float | None]:
        """Numbers of 0 or more; None for an empty cell."""
        return [self._amount(index, name, text) if text else None for index, text in enumerate(self.texts(name))]

    def _amount(self, index: int, name: str, text: str) -> float:
        mark = "," if "," in text else "." if "." in text else self._mark
        try:
            value = float(text.replace(",", ".").replace("_", "?"))
        except ValueError:
            value = math.nan
        if not 0 <= value < 1e15:
            raise self.fault(index, f"{name} is {text!r}, but must be a number of 0 or more, with no separators.")
        if self._mark not in ("", mark):
            raise self.fault(index, f"{name} is {text!r}, but other cells have {self._mark!r} as their decimal mark.")
        self._mark = mark
        return value

    def _check_shape(self) -> None:
        named = [name for name in self.header if name]
        if twice := next((name for name in named if named.count(name) > 1), None):
            raise InputError(f"{self.path}, row {self._header_row}: there are two columns {twice}. Keep one.")
        if not self._rows:
            raise InputError(f"{self.path} has no rows under its header.")
        width = self.header.index(named[-1]) + 1
        for index, row in enumerate(self._rows):
            if len(row) < width or _has_text(row[width:]):
                problem = f"it has {len(row)} cells, and the header {width}. Is it cut, or has a comma no quotes?"
                raise self.fault(index, problem)


def _has_text(cells: Sequence[str]) -> bool:
    return any(map(str.strip, cells))


def _text(path: Path) -> str:
    with failing_to(f"read {path}"), lzma.open(path) if path.suffix == ".xz" else path.open("rb") as file:
        content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise InputError(f"{path} is larger than {MAX_BYTES >> 20} MiB, the most for a table.")
    return content.decode("utf-8-sig", errors="replace")
