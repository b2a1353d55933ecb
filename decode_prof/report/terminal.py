"""One screen that says where a token's time went."""

from collections.abc import Sequence

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from decode_prof import names
from decode_prof.analysis.results import PhaseSummary, Profile
from decode_prof.names import Phase
from decode_prof.report import headline, tree
from decode_prof.report.text import printable
from decode_prof.units import duration

_MOST_ROWS, _LEAST_ROWS = 16, 8  # of the tree, which gives way to findings and warnings
_FINDINGS = 3
_TOP_OPS = 10
_BAR = 24


def say(console: Console, text: str, style: str = "") -> None:
    console.print(Text(printable(text), style), soft_wrap=True)


def show(profile: Profile, console: Console, second: Profile | None = None) -> None:
    """`second` is a capture with command buffers off. It gives the breakdown, and never the headline."""
    say(console, headline.title(profile), "bold")
    for phase, summary in profile.phases.items():
        say(console, f"  {phase:<9}{_headline(summary)}")
    if memory := headline.memory(profile):
        say(console, f"  memory   {memory}")
    if (detailed := second or profile).breakdowns:
        note = ", in a second capture with command buffers off" if second else ""
        below = len(profile.findings[:_FINDINGS]) + 2 * bool(profile.findings) + len(_warnings(profile))
        rows = max(_MOST_ROWS - max(below - 3, 0), _LEAST_ROWS)
        _breakdown(detailed, names.main_phase(detailed.breakdowns), note, rows, console)
    idle = sorted((span for span in profile.spans if span.device_idle_us), key=lambda span: -(span.device_idle_us or 0))
    if idle and not profile.workload:
        say(
            console,
            f"Device idle in: {', '.join(f'{span.name} {duration(span.device_idle_us or 0)}' for span in idle[:4])}",
        )
    elif not profile.breakdowns:
        for span in (span for span in profile.spans[:_TOP_OPS] if span.total_us and not profile.workload):
            say(console, f"  {duration(span.total_us or 0):>10} in {span.count} x {span.name}")
    for finding in profile.findings[:_FINDINGS]:
        whole = "the time" if finding.phase == names.OTHER else f"a {finding.phase} step"
        say(console, f"Finding: {finding.title} (up to {duration(finding.saving_us)} of {whole})", "bold")
        if finding is profile.findings[0]:
            say(console, f"  {finding.evidence}")
            say(console, f"  Try: {finding.advice}")
    warn(profile, console)


def warn(profile: Profile, console: Console) -> None:
    for message in _warnings(profile):
        say(console, f"Warning: {message}", "yellow")


def _warnings(profile: Profile) -> list[str]:
    return [check.message for check in profile.checks if check.status == "warning"]


def _headline(summary: PhaseSummary) -> str:
    times = summary.usual_steps
    if times is None:
        return f"{duration(summary.wall_us)} of ops outside the steps" if summary.wall_us else "no ops"
    text = duration(times.median_us)
    if times.steps > 1:
        text += f" a step (median of {times.steps}; p90 {duration(times.p90_us)}, p99 {duration(times.p99_us)})"
    return text + (f", {summary.tokens_per_s:,.0f} tokens/s" if summary.tokens_per_s else "")


def _breakdown(profile: Profile, phase: Phase, note: str, most: int, console: Console) -> None:
    summary = profile.phases[phase]
    if not summary.wall_us:
        return
    steps = summary.traced_steps.steps if summary.traced_steps else 1
    subject = "the time" if phase == names.OTHER else f"a {phase} step"
    console.print()
    say(
        console,
        f"Where {subject} went: {duration(summary.wall_us)}" + f", mean of {steps} traced" * (steps > 1) + note,
        "bold",
    )
    has_scopes = summary.attributed_by_percent.get("none", 0) < sum(summary.attributed_by_percent.values()) / 2
    rows = _top_scopes(profile, phase, most) if has_scopes else _top_ops(profile, phase, summary)
    console.print(_table(rows, summary.wall_us, console))
    if summary.floor_us:
        say(console, f"Floor: {headline.floor(summary)}; {headline.utilisation(summary)}")
    say(console, f"By kind: {headline.shares(summary.category_percent)}")
    if has_scopes:
        say(console, f"Scopes known from: {headline.evidence(summary)}")
    if summary.device_skew_us is not None:
        slowest = max((row for row in profile.devices if row.phase == phase), key=lambda row: row.work_us)
        name = slowest.device if summary.host_skew_us is None else f"{slowest.device} of {slowest.host}"
        where = f", most of all in {slowest.excess_scope}" * bool(slowest.excess_scope)
        lead = duration(summary.device_skew_us)
        say(console, f"Times are per device. {name} works longest, {lead} more than the least{where}.")


def _table(rows: Sequence[tuple[str, float]], wall_us: float, console: Console) -> Table:
    label = Column(no_wrap=True, max_width=max(console.width - _BAR - 26, 20))
    table = Table(
        label, Column(justify="right"), Column(justify="right"), Column(no_wrap=True), box=None, show_header=False
    )
    block = "#" if console.options.ascii_only else "\N{BLACK SQUARE}"
    for name, time_us in rows:
        bar = Text(block * round(_BAR * time_us / wall_us), "cyan")
        table.add_row(Text(f" {printable(name)}"), duration(time_us), f"{100 * time_us / wall_us:.1f}%", bar)
    return table


def _top_ops(profile: Profile, phase: Phase, summary: PhaseSummary) -> list[tuple[str, float]]:
    ops = [op for op in profile.ops if op.phase == phase]
    rows = [(f"{op.program}: {op.op}".removeprefix(": "), op.per_step_us) for op in ops[:_TOP_OPS]]
    if rest := ops[_TOP_OPS:]:
        rows.append((f"{len(rest)} more ops", sum(op.per_step_us for op in rest)))
    return [*rows, (names.IDLE, summary.idle_us or 0)]


def _top_scopes(profile: Profile, phase: Phase, most: int) -> list[tuple[str, float]]:
    nodes = list(tree.build(profile, phase, fold=True, ops=False).walk(by_time=True))
    ranked = sorted(range(len(nodes)), key=lambda row: (not nodes[row][1].name.startswith("["), -nodes[row][1].time_us))
    return [("  " * depth + node.label, node.time_us) for depth, node in map(nodes.__getitem__, sorted(ranked[:most]))]
