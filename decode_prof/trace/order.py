"""Matches a device's program runs to the host's calls by their order, where the trace has no link between them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from decode_prof import names
from decode_prof.trace import columns
from decode_prof.trace.form import Gap, Ints, Marker

UNLINKED = -2  # no launch was found; NO_MARKER is a launch outside every step


@dataclass(frozen=True)
class Calls:
    """The host's jit calls, in order."""

    names: Sequence[str]
    name: Ints  # into names
    start_ps: Ints
    marker: Ints


@dataclass(frozen=True)
class Runs:
    """The program runs of one device, in order."""

    names: Sequence[str] | Mapping[int, str]
    name: Ints
    latest_launch_ps: Ints  # on the host's clock


def match(runs: Runs, calls: Calls, markers: Sequence[Marker]) -> Ints:
    """The marker of each run. A device runs a program in the order in which the host called it."""
    functions: dict[str, int] = {}
    run_function, call_function = (_functions(each.names, each.name, functions) for each in (runs, calls))
    found = np.full(len(runs.name), UNLINKED)
    calls_of = dict(columns.rows_by(call_function))
    for function, rows in columns.rows_by(run_function):
        if (mine := calls_of.get(function)) is not None:
            found[rows] = _in_turn(runs.latest_launch_ps[rows], calls.start_ps[mine], calls.marker[mine])
    unnamed = np.flatnonzero(~np.isin(run_function, call_function))
    spare = np.flatnonzero(~np.isin(call_function, run_function))
    if len(unnamed) == len(spare):  # such as a functools.partial, which the two sides name differently
        found[unnamed] = _in_turn(runs.latest_launch_ps[unnamed], calls.start_ps[spare], calls.marker[spare])
    elif not len(calls.name):
        return _by_count(run_function, markers)
    return found


def unlinked_gap(count: int) -> list[Gap]:
    message = (
        f"{count} op events have no launch in the trace, usually because they were launched before it began. "
        "They are counted under the phase `other`."
    )
    return [Gap("no_launch", message)] if count else []


def _functions(texts: Sequence[str] | Mapping[int, str], codes: Ints, functions: dict[str, int]) -> Ints:
    """The call `jit(<lambda>))` and the program `jit__lambda` get the same number."""
    group, first = columns.group(codes)
    plain = (re.sub(r"^p?jit[(_]|[^A-Za-z0-9]", "", texts[code]) for code in codes[first])
    return np.array([functions.setdefault(name, len(functions)) for name in plain], np.int64)[group]


def _in_turn(latest_launch_ps: Ints, call_ps: Ints, marker: Ints) -> Ints:
    """Runs from before the first call are passed over: as many as there must be for no run to precede its call."""
    turn = np.arange(len(latest_launch_ps))
    earlier = (turn + 1 - call_ps.searchsorted(latest_launch_ps, "right")).max(initial=0)
    return columns.take(marker, (turn - earlier).clip(-1), UNLINKED)


def _by_count(function: Ints, markers: Sequence[Marker]) -> Ints:
    """With no calls to go by, a program that ran once in each step of one phase, or of all, belongs to those."""
    if len(function) == len(markers):
        return np.arange(len(markers))
    phases = [[index for index, marker in enumerate(markers) if marker.phase == phase] for phase in names.PHASES]
    found = np.full(len(function), UNLINKED)
    for _, rows in columns.rows_by(function):
        fitting = {tuple(steps) for steps in (*phases, range(len(markers))) if len(steps) == len(rows)}
        if len(fitting) == 1:
            found[rows] = fitting.pop()
    return found
