"""`plot`: each traced step of a phase, divided by module or by op category."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from decode_prof import names
from decode_prof.analysis.results import Floats, Leaf, Profile
from decode_prof.names import Phase
from decode_prof.report import headline, tree
from decode_prof.report.figure import content, drawing, label
from decode_prof.units import duration

_OTHERS = "[others]"
_GREYS = {_OTHERS: "#9a9a9a", names.UNATTRIBUTED: "#555555", names.IDLE: "#dddddd"}
_MOST_BARS = 60


@dataclass(frozen=True)
class Options:
    by: str = "module"  # or category
    metric: str = "time"  # or percent
    top_k: int = 12
    fold: Collection[str] = ()  # modules to show whole
    format: str = "png"


def series(profile: Profile, phase: Phase, options: Options) -> dict[str, Floats]:
    """Each group's microseconds in each traced step. They add up to the steps' times."""
    breakdown, folding = profile.breakdowns[phase], tree.Folding(profile.breakdowns[phase].leaves)

    def group(leaf: Leaf) -> str:
        if options.by == "category":
            return leaf.op.category
        path = folding.path(leaf.scope)
        cut = next((depth + 1 for depth, part in enumerate(path) if is_named(part, options.fold)), len(path))
        return "/".join(path[:cut])

    codes: dict[str, int] = {}
    code = np.array([codes.setdefault(group(leaf), len(codes)) for leaf in breakdown.leaves])
    times = np.array([np.bincount(code, breakdown.of_step(step)[0]) for step in range(len(breakdown.steps))]).T
    ranked = sorted(codes, key=lambda name: -times[codes[name]].sum())
    groups = {name: times[codes[name]] for name in ranked[: options.top_k]}
    if rest := ranked[options.top_k :]:
        groups[_OTHERS] = times[[codes[name] for name in rest]].sum(axis=0)
    return groups | {names.IDLE: (np.array([step.wall_us for step in breakdown.steps]) - times.sum(axis=0)).clip(0)}


def is_named(part: str, wanted: Collection[str]) -> bool:
    """`layer` stands for `layer_*`, which a shell would expand."""
    folded = names.folded(part)
    return folded in wanted or (folded.endswith(names.ALL) and folded[:-2] in wanted)


def draw(profile: Profile, phase: Phase, options: Options) -> bytes:
    groups = series(profile, phase, options)
    untraced = any(step.phase == phase and not step.traced for step in profile.steps)
    with drawing((11, 7.5 if untraced else 5.5)) as figure:
        figure.suptitle(f"{label(headline.title(profile), 110)}\n{phase}, by {options.by}", fontsize=11)
        axes = figure.subplots(1 + untraced, squeeze=False, height_ratios=(3, 1)[: 1 + untraced])[:, 0]
        numbers = [step.step or 0 for step in profile.breakdowns[phase].steps]
        (_ranking if len(numbers) == 1 else _stacks)(axes[0], groups, numbers, options.metric)
        if untraced:
            _all_steps(axes[1], profile, phase)
        return content(figure, options.format)


def _scaled(groups: dict[str, Floats], metric: str) -> tuple[Floats, str]:
    times = np.array(list(groups.values()))
    if metric == "percent":
        return 100 * times / times.sum(axis=0).clip(1e-12), "% of the step"
    return times / 1e3, "ms"


def _colours(groups: Collection[str]) -> list[Any]:
    palette = mpl.colormaps["tab20"]
    order = [index for index in (*range(0, 20, 2), *range(1, 20, 2)) if index not in (14, 15)]  # without its greys
    return [_GREYS.get(name) or palette(order[index % len(order)]) for index, name in enumerate(groups)]


def _ranking(axes: Axes, groups: dict[str, Floats], _: list[int], metric: str) -> None:
    values, unit = _scaled(groups, metric)
    bars = axes.barh(range(len(groups)), values[:, 0], color=_colours(groups))
    axes.set_yticks(range(len(groups)), map(label, groups))
    texts = (
        [f"{value:.1f}%" for value in values[:, 0]]
        if metric == "percent"
        else [duration(t[0]) for t in groups.values()]
    )
    axes.bar_label(bars, texts, padding=3)
    axes.invert_yaxis()
    axes.margins(x=0.1)
    axes.set_xlabel(unit)


def _stacks(axes: Axes, groups: dict[str, Floats], numbers: list[int], metric: str) -> None:
    values, unit = _scaled(groups, metric)
    turns = np.arange(len(numbers))
    drawn: list[Any] = []
    for row, top, colour in zip(values, values.cumsum(axis=0), _colours(groups), strict=True):
        if len(numbers) > _MOST_BARS:
            drawn.append(axes.fill_between(turns, top - row, top, step="mid", color=colour, linewidth=0))
        else:
            drawn.append(axes.bar(turns, row, bottom=top - row, color=colour))
    ticks = turns[:: -(-len(turns) // 20)]
    axes.set_xticks(ticks, [str(numbers[turn]) for turn in ticks])
    axes.set(xlabel="traced step", ylabel=unit, ylim=(0, 1.03 * values.sum(axis=0).max() or 1))
    axes.legend(drawn[::-1], list(map(label, groups))[::-1], loc="upper left", bbox_to_anchor=(1, 1), frameon=False)


def _all_steps(axes: Axes, profile: Profile, phase: Phase) -> None:
    steps = [step for step in profile.steps if step.phase == phase and step.wall_us]
    for traced, name in ((False, "not traced"), (True, "traced")):
        mine = [step for step in steps if step.traced == traced]
        axes.plot([step.step or 0 for step in mine], [(step.wall_us or 0) / 1e3 for step in mine], ".", label=name)
    if floor_us := profile.phases[phase].floor_us:
        axes.axhline(floor_us / 1e3, color="black", linestyle="--", linewidth=1, label="floor")
    axes.set(xlabel="step", ylabel="ms", ylim=(0, 1.1 * axes.get_ylim()[1]))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
