"""Turns the events on a GPU's streams into a timeline, each under the step that launched it."""

import numpy as np

from decode_prof.trace import columns, order
from decode_prof.trace.form import NO_MARKER, Gap, Ints, Timeline
from decode_prof.trace.order import UNLINKED
from decode_prof.trace.planes import Events


class Kernels:
    """`launches` holds the host's correlation ids and the marker of each; None if the trace has no markers."""

    def __init__(self, launches: tuple[Ints, Ints] | None) -> None:
        self.timelines: list[Timeline] = []
        self._unlinked = 0
        self._launches = launches

    def add(self, device: str, events: Events, op: Ints, marker: Ints) -> None:
        """The events must be ordered. Kernels do not nest, so each one's time is its own."""
        if len(events):
            duration = events.duration_ps
            self.timelines.append(Timeline(device, op, marker, events.start_ps, duration, duration, events.end_ps))

    def gaps(self) -> list[Gap]:
        return order.unlinked_gap(self._unlinked)

    def markers(self, events: Events, correlation: Ints) -> Ints:
        if self._launches is None or not len(events):
            return np.full(len(events), NO_MARKER, np.int32)
        ids, markers = self._launches
        marker = columns.take(markers, columns.join((ids,), (correlation,)), UNLINKED)
        if (marker == UNLINKED).any():
            for _, rows in columns.rows_by(events.line):
                marker[rows] = _between_neighbours(marker[rows])
        self._unlinked += int((marker == UNLINKED).sum())
        return marker.clip(NO_MARKER).astype(np.int32)


def _between_neighbours(marker: Ints) -> Ints:
    """A stream runs in launch order, so a kernel between two of one step is of that step."""
    known = np.flatnonzero(marker != UNLINKED)
    following = known.searchsorted(np.arange(len(marker)))
    before, after = (columns.take(marker[known], rows, UNLINKED) for rows in (following - 1, following))
    return np.where((marker == UNLINKED) & (before == after), before, marker)
