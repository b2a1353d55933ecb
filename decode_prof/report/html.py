"""`report.html`: the profile as data, inside a page that needs nothing else. Its script writes only text nodes."""

import base64
import hashlib
from pathlib import Path

import msgspec

from decode_prof import names
from decode_prof.analysis.results import Profile
from decode_prof.names import Phase
from decode_prof.report import headline, tree
from decode_prof.units import amount, duration

_SPANS = 200  # rows; spans.csv has all
_PAGE = Path(__file__).with_name("page")
_OP_COLUMNS = (
    "op",
    "program",
    "category",
    "scope",
    "attributed_by",
    "shape",
    "source",
    "per_step_us",
    "percent",
    "flops",
    "bytes",
)


def render(profile: Profile) -> bytes:
    phases = list(profile.breakdowns)
    data = {
        "title": headline.title(profile),
        "cards": _cards(profile),
        "findings": profile.findings,
        "checks": profile.checks,
        "peaks": profile.peaks,
        "spans": profile.spans[:_SPANS] + profile.spans[_SPANS:][-2:],
        "steps": [(step.phase, step.step, step.traced, step.wall_us) for step in profile.steps if step.wall_us],
        "first": names.main_phase(phases) if phases else None,
        "phases": {phase: _phase(profile, phase) for phase in phases},
    }
    return page("report", data)


def page(name: str, data: object) -> bytes:
    """The page's own script is the only one that its policy lets run, and nothing can be fetched."""
    script = b"".join((_PAGE / f"{part}.js").read_bytes().replace(b"\r", b"") for part in ("common", name))
    digest = base64.b64encode(hashlib.sha256(script).digest())
    return (
        b'<!doctype html>\n<html lang="en"><meta charset="utf-8"><title>decode_prof</title>'
        b'<meta name="viewport" content="width=device-width, initial-scale=1">'
        b'<meta http-equiv="Content-Security-Policy" '
        b"content=\"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-%s'\">"
        b"<style>%s</style><main><noscript>This page needs JavaScript.</noscript></main>\n"
        b'<script type="application/json" id="data">%s</script>\n<script>%s</script></html>\n'
    ) % (digest, (_PAGE / "page.css").read_bytes(), msgspec.json.encode(data).replace(b"<", rb"\u003c"), script)


def _cards(profile: Profile) -> list[tuple[str, str, str]]:
    """A name, a figure and a note for each."""
    top, cards = profile.headline, []
    if top.time_to_first_token_us:
        cards.append(("Time to first token", duration(top.time_to_first_token_us), "prefill"))
    if times := top.time_per_token:
        note = f"median of {times.steps}; p90 {duration(times.p90_us)}, p99 {duration(times.p99_us)}"
        cards.append(("Time per token", duration(times.median_us), note))
    if top.tokens_per_s:
        cards.append(("Tokens per second", f"{top.tokens_per_s:,.0f}", "generate, over all sequences"))
    if profile.breakdowns:
        summary = profile.phases[phase := names.main_phase(profile.breakdowns)]
        if summary.floor_us:
            cards.append((f"Floor of a {phase} step", duration(summary.floor_us), f"bound by {summary.bound}"))
            note = f"of peak bandwidth; {summary.flops_percent or 0:.0f}% of peak FLOP/s"
            cards.append(("Utilisation", f"{summary.bandwidth_percent or 0:.0f}%", note))
    if top.weight_bytes:
        note = f"and {amount(top.cache_bytes, 'B')} of cache" if top.cache_bytes else ""
        cards.append(("Weights on a device", amount(top.weight_bytes, "B"), note))
    return cards


def _phase(profile: Profile, phase: Phase) -> dict[str, object]:
    summary, ops = profile.phases[phase], [op for op in profile.ops if op.phase == phase]
    folded = tree.build(profile, phase, fold=True)
    return {
        "wall_us": summary.wall_us,
        "floor_us": summary.floor_us,
        "traced": len(profile.breakdowns[phase].steps),
        "kinds": headline.shares(summary.category_percent),
        "evidence": headline.evidence(summary),
        "folded": _nodes(folded, by_time=True),
        "model": _nodes(tree.build(profile, phase, fold=False), by_time=False),
        "roofline": _points(folded, ""),
        "ops": {column: [getattr(op, column) for op in ops] for column in _OP_COLUMNS},
    }


def _nodes(parent: tree.Node, by_time: bool) -> list[tuple[object, ...]]:
    """An op is a name, time and calls. A module adds its weights, floor, bound and children."""
    return [
        (node.name, round(node.time_us, 3), round(node.calls, 1))
        if node.op
        else (
            *(node.label, round(node.time_us, 3), round(node.calls, 1)),
            *(node.weights, node.total("floor_us"), node.bound, _nodes(node, by_time)),
        )
        for node in (parent.ranked() if by_time else parent.children.values())
    ]


def _points(parent: tree.Node, path: str) -> list[tuple[str, float, float, float]]:
    """The innermost modules: scope, FLOPs, bytes and time."""
    points = []
    for node in parent.children.values():
        inner, flops, moved = _points(node, f"{path}{node.name}/"), node.total("flops"), node.total("bytes")
        points += inner or (
            [(path + node.name, flops, moved, node.time_us)] if flops and moved and node.time_us else []
        )
    return points
