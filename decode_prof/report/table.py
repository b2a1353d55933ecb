"""`table`: the trees and the op table as lines of a given width."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rich.cells import cell_len, set_cell_size

from decode_prof import names
from decode_prof.analysis.results import OpRow, Profile
from decode_prof.names import Phase
from decode_prof.report import tree
from decode_prof.report.text import printable
from decode_prof.units import amount, duration

_TEXT_COLUMNS = ("category", "scope", "bound", "in A", "in B")
_LEAST_NAME = 32  # columns are dropped from the right to leave it this wide


class Line(NamedTuple):
    text: str
    style: str = ""


def lines(profile: Profile, phase: Phase, kind: str, step: int | None, depth: int | None, width: int) -> Iterator[Line]:
    """`kind` is summary, model or ops. `step` is an index into the breakdown's steps."""
    root = tree.build(profile, phase, fold=kind == "summary", step=step)
    steps = profile.breakdowns[phase].steps
    which = f"step {steps[step].step}" if step is not None else f"mean of {len(steps)} traced" if len(steps) > 1 else ""
    yield Line(_cut(f"{phase}{', ' * bool(which)}{which}: {duration(root.time_us)}", width).rstrip(), "bold")
    header: tuple[str, ...]
    if kind == "ops":
        header, rows = ("op", "time", "%", "calls", "category", "scope", "FLOPs", "bytes"), _op_rows(root)
    else:
        header = "module or op", "time", "%", "calls", "floor", "bound"
        nodes = ((level, node) for level, node in root.walk(kind == "summary") if depth is None or level < depth)
        rows = [(_tree_row(node, level, root.time_us), "dim" if node.op else "") for level, node in nodes]
    yield from aligned(header, rows, width)


def _figures(time_us: float, calls: float, wall_us: float) -> tuple[str, ...]:
    return duration(time_us), f"{100 * time_us / wall_us:.1f}" if wall_us else "", f"{round(calls, 1):g}" * bool(calls)


def _tree_row(node: tree.Node, level: int, wall_us: float) -> tuple[str, ...]:
    name = f"- {node.name}" if node.op else f"{node.label} ({node.weights})" if node.weights else node.label
    floor_us = node.total("floor_us")
    floor = "" if floor_us is None else duration(floor_us)
    return "  " * level + name, *_figures(node.time_us, node.calls, wall_us), floor, node.bound


def _op_rows(root: tree.Node) -> list[tuple[tuple[str, ...], str]]:
    totals: dict[OpRow, list[float]] = {}
    for _, node in root.walk(by_time=False):
        if node.op:
            total = totals.setdefault(node.op, [0, 0])
            total[:] = total[0] + node.time_us, total[1] + node.calls
    rows = [
        (
            op.op,
            *_figures(time_us, calls, root.time_us),
            op.category,
            op.scope,
            _size(op.flops, ""),
            _size(op.bytes, "B"),
        )
        for op, (time_us, calls) in sorted(totals.items(), key=lambda item: -item[1][0])
    ]
    idle = (names.IDLE, *_figures(root.child(names.IDLE).time_us, 0, root.time_us), "", "", "", "")
    return [(row, "") for row in (*rows, idle)]


def _size(value: int | None, unit: str) -> str:
    return "" if value is None else amount(value, unit).strip()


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
            _cut(row[index], size) if header[index] in _TEXT_COLUMNS else row[index].rjust(size)
            for index, size in widths.items()
        )
        yield Line("  ".join((_cut(row[0], first), *rest)).rstrip(), style)


def _cut(text: str, width: int) -> str:
    return set_cell_size(text, width) if cell_len(text) <= width else set_cell_size(text, max(width - 3, 0)) + "..."
