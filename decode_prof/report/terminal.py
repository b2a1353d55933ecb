"""One screen that says where a token's time went."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from decode_prof import names
from decode_prof.analysis.results import LayerRow, PhaseSummary, Profile
from decode_prof.names import Phase
from decode_prof.report.text import printable

_MAX_ROWS = 19
_TOP_OPS = 10
_BAR = 24


def say(console: Console, text: str, style: str = "") -> None:
    console.print(Text(printable(text), style), soft_wrap=True)


def show(profile: Profile, console: Console) -> None:
    say(console, _title(profile), "bold")
    for phase, summary in profile.phases.items():
        say(console, f"  {phase:<9}{_headline(summary)}")
    traced = [phase for phase, summary in profile.phases.items() if summary.wall_us]
    if traced:
        _breakdown(profile, names.GENERATE if names.GENERATE in traced else traced[0], console)
    for check in profile.checks:
        if check.status == "warning":
            say(console, f"Warning: {check.message}", "yellow")


def _duration(microseconds: float) -> str:
    for unit, size in (("s", 1e6), ("ms", 1e3)):
        if microseconds >= size:
            return f"{microseconds / size:.2f} {unit}"
    return f"{microseconds:.1f} us"


def _title(profile: Profile) -> str:
    count = len({(row.host, row.device) for row in profile.devices})
    device = f"{count} x {profile.device_kind}" if count > 1 else profile.device_kind
    work = profile.workload
    if work is None:
        return f"Trace of {device}"
    details = [f"{work.parameters / 1e6:,.0f}M {'random ' * work.random_weights}parameters", work.dtype]
    stored = "int8" if work.int8_weights else work.weight_dtype
    details += [f"{stored} weights"] * (stored != work.dtype) + ["int8 cache"] * work.int8_cache
    details += [f"mesh {work.data_parallelism} data x {work.tensor_parallelism} tensor"] * (count > 1)
    details += [f"batch {step.batch}" for step in profile.steps[:1]]
    details += [f"{key}={value}" for key, value in work.changed.items()]
    return f"{work.model} on {device}: {', '.join(details)}"


def _headline(summary: PhaseSummary) -> str:
    times = summary.all_steps
    if times is None:
        return f"{_duration(summary.wall_us)} of ops outside the steps" if summary.wall_us else "no ops"
    text = _duration(times.median_us)
    if times.steps > 1:
        text += f" a step (median of {times.steps}; p90 {_duration(times.p90_us)})"
    return text + (f", {summary.tokens_per_s:,.0f} tokens/s" if summary.tokens_per_s else "")


def _breakdown(profile: Profile, phase: Phase, console: Console) -> None:
    summary = profile.phases[phase]
    assert summary.wall_us
    steps = summary.traced_steps.steps if summary.traced_steps else 1
    subject = "the time" if phase == names.OTHER else f"a {phase} step"
    console.print()
    say(
        console,
        f"Where {subject} went: {_duration(summary.wall_us)}" + f", mean of {steps} traced" * (steps > 1),
        "bold",
    )
    has_scopes = summary.attributed_by_percent.get("none", 0) < sum(summary.attributed_by_percent.values()) / 2
    if has_scopes:
        rows = _folded([row for row in profile.layers if row.phase == phase])
    else:
        rows = _top_ops(profile, phase, summary)
    console.print(_table(rows, summary.wall_us, console))
    say(console, f"By kind: {_shares(summary.category_percent)}")
    if has_scopes:
        say(console, f"Scopes known from: {_shares(summary.attributed_by_percent)}")
    if summary.device_skew_us is not None:
        slowest = max((row for row in profile.devices if row.phase == phase), key=lambda row: row.work_us)
        name = slowest.device if summary.host_skew_us is None else f"{slowest.device} of {slowest.host}"
        say(
            console,
            f"Times are per device. {name} works longest, {_duration(summary.device_skew_us)} more than the least.",
        )


def _shares(percents: Mapping[str, float]) -> str:
    return ", ".join(f"{name} {percent:.0f}%" for name, percent in list(percents.items())[:5] if percent >= 0.5)


def _table(rows: Sequence[tuple[str, float]], wall_us: float, console: Console) -> Table:
    label = Column(no_wrap=True, max_width=max(console.width - _BAR - 26, 20))
    table = Table(
        label, Column(justify="right"), Column(justify="right"), Column(no_wrap=True), box=None, show_header=False
    )
    block = "#" if console.options.ascii_only else "\N{BLACK SQUARE}"
    for name, time_us in rows:
        bar = Text(block * round(_BAR * time_us / wall_us), "cyan")
        table.add_row(Text(f" {printable(name)}"), _duration(time_us), f"{100 * time_us / wall_us:.1f}%", bar)
    return table


def _top_ops(profile: Profile, phase: Phase, summary: PhaseSummary) -> list[tuple[str, float]]:
    ops = [op for op in profile.ops if op.phase == phase]
    rows = [(f"{op.program}: {op.op}".removeprefix(": "), op.per_step_us) for op in ops[:_TOP_OPS]]
    if rest := ops[_TOP_OPS:]:
        rows.append((f"{len(rest)} more ops", sum(op.per_step_us for op in rest)))
    return [*rows, (names.IDLE, summary.idle_us or 0)]


@dataclass
class _Folded:
    time_us: float = 0
    members: set[str] = field(default_factory=set)
    children: dict[str, "_Folded"] = field(default_factory=dict)


def _folded(layers: Sequence[LayerRow]) -> list[tuple[str, float]]:
    """The tree with `layer_0`, `layer_1` and so on summed in one row, and cut to its costliest rows."""
    root = _Folded()
    for row in layers:
        node, parts = root, row.scope.split("/")
        for part in parts:
            node = node.children.setdefault(re.sub(r"(?<=[_.])\d+$", "*", part), _Folded())
        node.time_us += row.per_step_us
        node.members.add(parts[-1])
    rows = list(_flatten(root, 0))
    ranked = sorted(range(len(rows)), key=lambda index: (not rows[index][0].startswith("["), -rows[index][1]))
    return [rows[index] for index in sorted(ranked[:_MAX_ROWS])]


def _flatten(node: _Folded, depth: int) -> Iterator[tuple[str, float]]:
    for name, child in sorted(node.children.items(), key=lambda item: (item[0].startswith("["), -item[1].time_us)):
        label = f"{name} (all {len(child.members)})" if len(child.members) > 1 else min(child.members)
        yield "  " * depth + label, child.time_us
        yield from _flatten(child, depth + 1)
