"""Finds the steps among a host's marker events, and the step that holds any moment on a thread."""

import collections
from collections.abc import Iterator

import numpy as np

from decode_prof import names
from decode_prof.trace import columns, markers
from decode_prof.trace.form import NO_MARKER, Ints, Marker
from decode_prof.trace.markers import MarkerRules
from decode_prof.trace.planes import Events, Plane, Query, optional

_ARGUMENTS = (names.STEP, "step_num", *names.DETAILS)


def marker_query(plane: Plane, rules: MarkerRules) -> Query | None:
    """None if the plane has no markers, which its table of names shows without reading an event."""
    found = {name for name in set(plane.kinds) if rules.read(name)}
    return Query(names=found.__contains__, numbers=_ARGUMENTS) if found else None


class Steps:
    def __init__(self, plane: Plane, events: Events, rules: MarkerRules) -> None:
        events = events.ordered()
        read = list(_markers(plane, events, rules))
        nests = sorted(nest for _, rows in columns.rows_by(events.line) for nest in _nests(events, rows, read))
        merged = [markers.merge([read[row] for row in nest]) for nest in nests]
        real = np.array([marker.phase != names.OTHER for marker in merged], bool)
        self.markers = [marker for marker in merged if marker.phase != names.OTHER]
        self.threads = np.unique(events.line)
        self._spans = events[np.array([nest[0] for nest in nests], np.int64)]
        self._marker_of_span = np.where(real, real.cumsum() - 1, NO_MARKER)

    def on_thread(self, line: Ints, time_ps: Ints) -> Ints:
        return columns.take(self._marker_of_span, self._spans.enclosing(line, time_ps))

    def on_any_thread(self, time_ps: Ints) -> Ints:
        return columns.take(self._marker_of_span, columns.enclosing(self._spans.start_ps, self._spans.end_ps, time_ps))

    def note_compilations(self, time_ps: Ints) -> None:
        for index in set(self.on_any_thread(time_ps).tolist()) - {NO_MARKER}:
            self.markers[index] = self.markers[index]._replace(compiled=True)


def _markers(plane: Plane, events: Events, rules: MarkerRules) -> Iterator[Marker]:
    named = {kind: marker for kind in set(events.kind.tolist()) if (marker := rules.read(plane.kinds[kind]))}
    arguments = (map(optional, events.stat(name).tolist()) for name in _ARGUMENTS)
    for kind, start_ps, end_ps, step, step_num, *details in zip(
        events.kind.tolist(), events.start_ps.tolist(), events.end_ps.tolist(), *arguments, strict=True
    ):
        marker = named[kind]
        given = {name: getattr(marker, name) or value for name, value in zip(names.DETAILS, details, strict=True)}
        yield marker._replace(
            start_ps=start_ps, host_span_ps=(start_ps, end_ps), step=step_num if step is None else step, **given
        )


def _nests(events: Events, rows: Ints, read: list[Marker]) -> list[list[int]]:
    """Groups the markers of one thread into steps, each outermost first.

    A marker around one other names the same step. One around several, such as a whole request, is not a step,
    unless it is a warm-up, which takes them all out of the statistics.
    """
    children = collections.defaultdict(list)
    for row, parent in zip(
        rows.tolist(), columns.take(rows, columns.parents(events.end_ps[rows])).tolist(), strict=True
    ):
        children[parent].append(row)
    nests, pending = [], list(children[-1])
    while pending:
        nest = [pending.pop()]
        while read[nest[-1]].phase != names.OTHER and len(children[nest[-1]]) == 1:
            nest += children[nest[-1]]
        inner = [row for row in children[nest[-1]] if read[row].phase != names.OTHER]
        if read[nest[-1]].phase != names.OTHER and len(inner) > 1:
            pending += children[nest[-1]]
        else:
            nests.append(nest)
    return nests
