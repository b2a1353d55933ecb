"""A sweep as CSV, as lines for a terminal, and as plots of latency against throughput."""

import collections
from collections.abc import Iterator, Sequence

import msgspec

from decode_prof import sheets
from decode_prof.report.columns import Line, aligned
from decode_prof.timings.results import Figures, SweepPoint
from decode_prof.units import milliseconds

_BATCH = "per_device_batch_size"
_MOST_SERIES = 20  # in the legend


def table(keys: Sequence[str], points: Sequence[SweepPoint]) -> bytes:
    """A value such as -1 stays a number."""
    columns = [name for name in Figures.__struct_fields__ if name not in keys]
    rows = (
        [*(-1 if text == "-1" else text for text in values.values()), *(getattr(figures, name) for name in columns)]
        for values, figures in map(msgspec.structs.astuple, points)
    )
    return sheets.write([*keys, *columns], rows)


def label(values: dict[str, str], without: str = "") -> str:
    return " ".join(f"{key}={text}" for key, text in values.items() if key != without)


def lines(points: Sequence[SweepPoint], width: int) -> Iterator[Line]:
    rows = []
    for point in points:
        each, rate = point.figures, point.figures.tokens_per_s
        times = map(milliseconds, (each.prefill_ms, each.generate_ms, each.generate_p90_ms, each.generate_p99_ms))
        cells = ", ".join(point.values.values()), *times, "" if rate is None else f"{rate:,.0f}"
        rows.append(((*cells, each.status * (each.status != "ok")), ""))
    header = ", ".join(points[0].values), "prefill", "generate", "p90", "p99", "tokens/s", "status"
    yield from aligned(header, rows, width)
    for point in points:
        if point.figures.error:
            yield Line(f"Warning: {label(point.values)}: {point.figures.error}", "yellow")


def plots(points: Sequence[SweepPoint]) -> dict[str, bytes]:
    """A line follows the batch, or else the first swept key, with one line for each value of the others."""
    done = [point for point in points if point.figures.status == "ok"]
    if not done:
        return {}
    along = _BATCH if _BATCH in done[0].values else next(iter(done[0].values), "")
    series = collections.defaultdict(list)
    for point in done:
        series[label(point.values, along)].append(point)
    return {f"{phase}.png": _plot(series, along, phase) for phase in ("prefill", "generate")}


def _plot(series: dict[str, list[SweepPoint]], along: str, phase: str) -> bytes:
    from decode_prof.report import figure

    rate, high = ("tokens_per_s", "p90") if phase == "generate" else ("prefill_tokens_per_s", "max")
    with figure.drawing((10, 6)) as picture:
        axes, drawn = picture.subplots(), []
        for points in series.values():
            x, y, low, top = (
                [getattr(point.figures, name) for point in points]
                for name in (rate, f"{phase}_ms", f"{phase}_min_ms", f"{phase}_{high}_ms")
            )
            (line,) = axes.plot(x, y, "o-")
            axes.vlines(x, low, top, line.get_color(), alpha=0.5)
            drawn.append(line)
            for point, place in zip(points, zip(x, y, strict=True), strict=True):
                text = figure.label(point.values.get(along, ""), 20)
                axes.annotate(text, place, (-5, 5), textcoords="offset points", ha="right", fontsize=8)
        ylabel = f"ms for a step: median, and minimum to {high}"
        axes.set(
            xlabel="tokens/s", ylabel=ylabel, xlim=(0, None), ylim=(0, None), title=f"{phase}, by {along or 'run'}"
        )
        if len(series) > 1:
            labels = [figure.label(name, 90) for name in series][:_MOST_SERIES]
            picture.legend(drawn[:_MOST_SERIES], labels, loc="outside lower center", ncols=2, frameon=False, fontsize=8)
        return figure.content(picture, "png")
