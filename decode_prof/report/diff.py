"""A comparison in words and rows, and from those as terminal text, Markdown and a page."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from decode_prof import names
from decode_prof.analysis.changes import Cause, Comparison, PhaseChange
from decode_prof.names import Phase
from decode_prof.report import columns, html
from decode_prof.report.columns import Line
from decode_prof.report.text import printable
from decode_prof.units import amount, duration

_STYLES = {"slower": "bold red", "faster": "bold green", "within noise": "bold"}
_SHORT, _LONG = 5, 100  # rows of a table


class _Section(NamedTuple):
    title: str
    header: tuple[str, ...]
    rows: list[tuple[str, ...]]


def _verdict(phase: Phase, change: PhaseChange) -> str:
    interval = f"{change.low_percent:+.1f}% to {change.high_percent:+.1f}%"
    return f"{phase}: {change.verdict}, {change.change_percent:+.1f}% ({interval})"


def _details(change: PhaseChange) -> Iterator[str]:
    yield (
        f"Measured {duration(change.before_us)} and {duration(change.after_us)} ({change.measured_percent:+.1f}%; "
        f"medians of {change.steps[0]} and {change.steps[1]})."
        + " The verdict allows for the machine's speed."
        * (abs(change.measured_percent - change.change_percent) >= 1)
    )
    if change.layers and abs(change.common_ratio - 1) >= 0.01:
        row = change.layers[-2].name
        yield f"B's traced ops took {change.common_ratio:.2f} times as long throughout. Only the row {row} counts that."
    if change.per_token_percent is not None:
        before, after = change.tokens
        yield f"Per token {change.per_token_percent:+.1f}%, with {before:g} and {after:g} tokens a step."
    if change.verdict == "within noise":
        local = change.detectable_local_percent
        yield f"It could have seen {change.detectable_percent:.0f}% spread over the step" + (
            f", or {local:g}% from new ops." if local else "."
        )


def _signed(time_us: float) -> str:
    return "+" * (time_us > 0) + duration(time_us)


def _count(value: float | None, unit: str = "") -> str:
    return "+-"[value < 0] + amount(abs(value), unit).strip() if value and abs(value) >= 0.5 else ""


def _rows(causes: Sequence[Cause], most: int) -> list[tuple[str, ...]]:
    """They still add up: those that are left out share a row."""
    *ranked, machine, other_steps = causes
    if rest := ranked[most:]:
        ranked[most:] = [Cause(f"{len(rest)} more", None, None, sum(cause.change_us for cause in rest))]
    return [_row(cause) for cause in (*ranked, machine, other_steps)]


def _row(cause: Cause) -> tuple[str, ...]:
    before, after = ("" if time_us is None else duration(time_us) for time_us in (cause.before_us, cause.after_us))
    before, after = "new" if cause.status == "appeared" else before, "gone" if cause.status == "gone" else after
    counts = _count(cause.calls_change), _count(cause.flops_change), _count(cause.bytes_change, "B")
    return cause.name, _signed(cause.change_us), before, after, *counts


def _sections(comparison: Comparison, most: int) -> Iterator[_Section]:
    """In short form, the causes are given for the main phase and for those that changed."""
    columns = "change", "A", "B", "calls", "FLOPs", "bytes"
    for phase, change in comparison.phases.items():
        wanted = most > _SHORT or change.verdict != "within noise" or phase == names.main_phase(comparison.phases)
        if not change.layers or not wanted:
            continue
        kinds = {"layer": change.layers, "module": change.modules, "category": change.categories, "op": change.ops}
        for kind, causes in kinds.items():
            yield _Section(f"{phase}, by {kind}", (kind, *columns), _rows(causes, most))
        for status in ("appeared", "gone"):
            if listed := [_row(cause) for cause in change.ops if cause.status == status]:
                title = f"{phase}, {status}" + f" (the largest {2 * most} of {len(listed)})" * (len(listed) > 2 * most)
                yield _Section(title, ("op", *columns), listed[: 2 * most])
    if comparison.differences:
        rows: list[tuple[str, ...]] = [
            (each.key, each.before[:200] or "(empty)", each.after[:200] or "(empty)") for each in comparison.differences
        ]
        yield _Section("What else differs", ("setting", "in A", "in B"), rows)


def _sides(comparison: Comparison) -> Iterator[str]:
    for label, runs in (("A", comparison.before), ("B", comparison.after)):
        yield f"{label}: {runs[0]}" + f" and {len(runs) - 1} more" * (len(runs) > 1)


def lines(comparison: Comparison, width: int) -> Iterator[Line]:
    for phase, change in comparison.phases.items():
        yield Line(_verdict(phase, change), _STYLES[change.verdict])
        yield from (Line(f"  {text}") for text in _details(change))
    yield from (Line(f"Note: {note}", "yellow") for note in comparison.notes)
    yield from (Line(text, "dim") for text in _sides(comparison))
    for section in _sections(comparison, _SHORT):
        yield Line("")
        yield Line(section.title, "bold")
        yield from columns.aligned(section.header, [(row, "") for row in section.rows], width)


def markdown(comparison: Comparison) -> bytes:
    parts = [
        f"**{_verdict(phase, change)}**  \n{' '.join(_details(change))}" for phase, change in comparison.phases.items()
    ]
    parts += [_code(text) for text in (*comparison.notes, *_sides(comparison))]
    for section in _sections(comparison, _SHORT):
        cells = [
            section.header,
            ("---",) * len(section.header),
            *(tuple(_code(cell).replace("|", "\\|") for cell in row) for row in section.rows),
        ]
        body = "\n".join(f"| {' | '.join(row)} |" for row in cells)
        opened = " open" * section.title.endswith("by layer")
        parts.append(f"<details{opened}><summary>{section.title}</summary>\n\n{body}\n\n</details>")
    return "\n\n".join(parts).encode() + b"\n"


def _code(text: str) -> str:
    """In a code span, a name cannot become a link, a mention or markup."""
    return "`" + printable(text).replace("`", "'") + "`" if text.strip() else ""


def page(comparison: Comparison) -> bytes:
    data = {
        "title": "Comparison of two runs" if len(comparison.before + comparison.after) == 2 else "Comparison of runs",
        "sides": list(_sides(comparison)),
        "verdicts": [
            (_verdict(phase, change), change.verdict, list(_details(change)))
            for phase, change in comparison.phases.items()
        ],
        "notes": comparison.notes,
        "sections": [tuple(section) for section in _sections(comparison, _LONG)],
        "first": names.main_phase(comparison.phases),
    }
    return html.page("diff", data)
