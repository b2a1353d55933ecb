"""Rows of text in columns that fit a terminal's width."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rich.cells import cell_len, set_cell_size

from decode_prof.report.text import printable

_TEXT_COLUMNS = ("category", "scope", "bound", "in A", "in B", "status", "from")
_LEAST_NAME = 32  # columns are dropped from the right to leave it this wide


class Line(NamedTuple):
    text: str
    style: str = ""


def aligned(header: Sequence[str], rows: Sequence[tuple[Sequence[str], str]], width: int) -> Iterator[Line]:
    cells = [header, *([printable(cell) for cell in row] for row, _ in rows)]
    needed = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    shown = [index for index in range(1, len(header)) if any(row[index] for row in cells[1:])]
    widths = {index: min(needed[index], max(width // 4, 10)) for index in shown}
    while len(widths) > 1 and sum(widths.values()) + 2 * len(widths) + min(needed[0], _LEAST_NAME) > width:
        widths.popitem()
    first = max(min(needed[0], width - sum(widths.values()) - 2 * len(widths)), 4)
    for row, style in zip(cells, ("underline", *(style for _, style in rows)), strict=True):
        rest = (
            cut(row[index], size) if header[index] in _TEXT_COLUMNS else row[index].rjust(size)
            for index, size in widths.items()
        )
        yield Line("  ".join((cut(row[0], first), *rest)).rstrip(), style)


def cut(text: str, width: int) -> str:
    return set_cell_size(text, width) if cell_len(text) <= width else set_cell_size(text, max(width - 3, 0)) + "..."
