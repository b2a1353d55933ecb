"""Follows a launch back through the host's threads to the step that made it.

Devices run behind the host, so the marker that is open while an op runs is usually not the one that launched it.
"""

import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from decode_prof.trace import columns
from decode_prof.trace.form import Ints
from decode_prof.trace.markers import MarkerRules
from decode_prof.trace.order import Calls
from decode_prof.trace.planes import ABSENT, Events, Plane, Query
from decode_prof.trace.steps import Steps

_COMPILATION = re.compile(r"backend_compile(_and_load)?|lower_sharding_computation|\w+Client::Compile\w*")
_CALL = "PjitFunction("
_MAX_HOPS = 16
_NO_EVENTS = Query(names=lambda _: False)


def is_compilation(name: str) -> bool:
    return _COMPILATION.fullmatch(name) is not None


def _may_carry_flow(name: str) -> bool:
    return not name.startswith(("$", "end: ", "ThreadpoolListener", "Memory"))


class Host:
    """The host's steps and jit calls. `answers` holds the events of the back end's own queries, from the same pass."""

    def __init__(
        self, plane: Plane, markers: Query | None, rules: MarkerRules, queries: Sequence[Query], flows: bool
    ) -> None:
        flow_ends = Query(names=_may_carry_flow, numbers=("_ct", "_c", "_pt", "_p")) if flows else _NO_EVENTS
        marked, compilations, calls, self._flow_ends, *self.answers = plane.select(
            markers or _NO_EVENTS,
            Query(names=is_compilation),
            Query(names=lambda name: name.startswith(_CALL)),
            flow_ends,
            *queries,
        )
        self.steps = Steps(plane, marked, rules)
        self.steps.note_compilations(compilations.start_ps)
        self._user_threads = np.union1d(self.steps.threads, calls.line)
        calls = _outermost(calls)
        called = [name.removeprefix(_CALL) for name in plane.kinds]
        self.calls = Calls(called, calls.kind, calls.start_ps, self.steps.on_thread(calls.line, calls.start_ps))

    def trace_back(self, line: Ints, time_ps: Ints) -> tuple[Ints, Ints]:
        """The thread and moment at which the work began, after following every hand-over between threads."""
        consumers = self._flow_ends[self._flow_ends.stat("_c") != ABSENT]
        producers = self._flow_ends[self._flow_ends.stat("_p") != ABSENT]
        source = columns.join(
            (producers.stat("_pt"), producers.stat("_p")), (consumers.stat("_ct"), consumers.stat("_c"))
        )
        consumers, origin = consumers[source >= 0], producers[source[source >= 0]]
        previous = consumers.enclosing(origin.line, origin.start_ps)
        found = consumers.enclosing(line, time_ps)
        for _ in range(_MAX_HOPS):
            earlier = columns.take(previous, found)
            if (earlier < 0).all():
                break
            found = np.where(earlier < 0, found, earlier)
        stays = found < 0
        return (
            np.where(stays, line, columns.take(origin.line, found)),
            np.where(stays, time_ps, columns.take(origin.start_ps, found)),
        )

    def runs_user_code(self, line: Ints) -> NDArray[np.bool_]:
        """A launch from such a thread belongs to that thread's own marker, or to no step."""
        return np.isin(line, self._user_threads)


def _outermost(calls: Events) -> Events:
    """Each call is recorded twice, nested, and the calls inside one that is being traced launch nothing."""
    calls = calls.ordered()
    keep = np.zeros(len(calls), bool)
    for _, rows in columns.rows_by(calls.line):
        keep[rows] = columns.parents(calls.start_ps[rows] + calls.duration_ps[rows]) < 0
    return calls[keep]
