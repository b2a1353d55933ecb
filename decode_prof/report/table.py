"""`table`: the trees and the op table as lines of a given width."""

from collections.abc import Iterator

from decode_prof import names
from decode_prof.analysis.results import OpRow, Profile
from decode_prof.names import Phase
from decode_prof.report import tree
from decode_prof.report.columns import Line, aligned, cut
from decode_prof.units import amount, duration


def lines(profile: Profile, phase: Phase, kind: str, step: int | None, depth: int | None, width: int) -> Iterator[Line]:
    """`kind` is summary, model, ops or devices. `step` is an index into the breakdown's steps."""
    root = tree.build(profile, phase, fold=kind == "summary", step=step)
    steps = profile.breakdowns[phase].steps
    which = f"step {steps[step].step}" if step is not None else f"mean of {len(steps)} traced" if len(steps) > 1 else ""
    yield Line(cut(f"{phase}{', ' * bool(which)}{which}: {duration(root.time_us)}", width).rstrip(), "bold")
    header: tuple[str, ...]
    if kind == "ops":
        header, rows = ("op", "time", "%", "calls", "category", "scope", "FLOPs", "bytes"), _op_rows(root)
    elif kind == "devices":
        header, rows = ("device", "work", "collectives", "idle", "excess", "scope"), _device_rows(profile, phase)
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


def _device_rows(profile: Profile, phase: Phase) -> list[tuple[tuple[str, ...], str]]:
    mine = sorted((row for row in profile.devices if row.phase == phase), key=lambda row: -row.work_us)
    several = len({row.host for row in mine}) > 1
    return [
        (
            (
                row.device + f" of {row.host}" * several,
                *map(duration, (row.work_us, row.exposed_comm_us, row.idle_us)),
                "" if row.excess_us is None else f"+{duration(row.excess_us)}",
                row.excess_scope,
            ),
            "",
        )
        for row in mine
    ]


def _size(value: int | None, unit: str) -> str:
    return "" if value is None else amount(value, unit).strip()
