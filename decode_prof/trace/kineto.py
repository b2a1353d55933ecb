"""PyTorch's Kineto traces, which vLLM, SGLang and ATOM write."""

import collections
import functools
from collections.abc import Callable
from operator import attrgetter

import numpy as np

from decode_prof.trace import categories, columns, streams
from decode_prof.trace.chrome import Document, Event, JsonPlane
from decode_prof.trace.form import Category, Gap, Ints, Marker, Op, Trace
from decode_prof.trace.hlo import Programs
from decode_prof.trace.markers import MarkerRules
from decode_prof.trace.ops import OpTable
from decode_prof.trace.planes import Events, Query
from decode_prof.trace.steps import Steps, marker_query

# Event categories. Before 2022 they had capitals.
_DEVICE: dict[str, Category | None] = {
    "kernel": None, "gpu_memcpy": "copy", "gpu_memset": "memset", "Kernel": None, "Memcpy": "copy", "Memset": "memset",
}  # fmt: skip
_LAUNCH = ("cuda_runtime", "cuda_driver", "Runtime")
_ANNOTATION, _OPERATOR, _PYTHON = "user_annotation", "cpu_op", "python_function"
_MODULE = "nn.Module: "  # recorded under with_stack=True
_NO_MODULES: tuple[list[str], Ints, Ints] = [""], np.empty(0, np.int64), np.empty(0, np.int64)
_CORRELATED = Query(numbers=("correlation",))


def read(document: Document, rules: MarkerRules) -> Trace | None:
    """None if PyTorch did not write the trace."""
    if {*_DEVICE, *_LAUNCH, _OPERATOR}.isdisjoint(map(attrgetter("cat"), document.trace_events or ())):
        return None
    by_category: dict[str, list[Event]] = collections.defaultdict(list)
    for event in document.trace_events or ():
        by_category[event.cat].append(event)
    devices = collections.defaultdict(list)
    for event in (event for category in _DEVICE for event in by_category[category] if event.ph == "X"):
        devices[event.pid].append(event)
    origin_us = min((events[0].ts for events in devices.values()), default=0.0)
    host = _Host(by_category, origin_us) if devices else None
    markers, launches = host.steps(rules) if host else ([], None)
    name_stacks, launch_ids, launch_stack = host.modules() if host else _NO_MODULES
    table, kernels = OpTable(), streams.Kernels(launches)
    in_graphs = 0
    for pid, spans in devices.items():
        plane = JsonPlane("", spans, origin_us)
        category = {event.name: _DEVICE[event.cat] for event in spans}
        events = plane.select(_CORRELATED)[0].ordered()
        correlation = events.stat("correlation")
        stack = columns.take(launch_stack, columns.join((launch_ids,), (correlation,)))
        group, first = columns.group(events.kind, stack)
        named = [(plane.kinds[events.kind[row]], name_stacks[stack[row]]) for row in first]
        ops = [Op(name, category[name] or categories.of_name(name), name_stack=path) for name, path in named]
        kernels.add(f"GPU:{pid}", events, table.add(ops)[group], kernels.markers(events, correlation))
        sharing = np.bincount(columns.group(correlation[correlation > 0])[0])  # a graph's kernels share its launch
        in_graphs += int(sharing[sharing > 1].sum())
    kind = next((device.name for device in document.device_properties if device.name), "GPU")
    gaps, epoch_ns = kernels.gaps() + _graph_gap(in_graphs), document.base_time_nanoseconds + round(origin_us * 1000)
    return Trace(kind, table.complete(Programs()), kernels.timelines, markers, gaps, epoch_ns=epoch_ns)


class _Host:
    def __init__(self, by_category: dict[str, list[Event]], origin_us: float) -> None:
        self._events, self._origin_us = by_category, origin_us

    @functools.cached_property
    def _launches(self) -> tuple[JsonPlane, Events]:
        runtime = JsonPlane("", [event for category in _LAUNCH for event in self._events[category]], self._origin_us)
        return runtime, runtime.select(Query(numbers=("correlation",), having="correlation"))[0]

    def _ask(self, plane: JsonPlane, on_thread: Callable[[Ints, Ints], Ints], on_any: Callable[[Ints], Ints]) -> Ints:
        """What was open on the plane's threads at each launch."""
        runtime, launches = self._launches
        lines = {thread: line for line, thread in enumerate(plane.threads)}
        line = np.array([lines.get(thread, -1) for thread in runtime.threads], np.int64)[launches.line]
        # Some versions record launches under an id that is not their thread's, which leaves only the time to go by.
        known = lines.keys() | self._operator_threads
        on_known_thread = np.array([thread in known for thread in runtime.threads], bool)[launches.line]
        return np.where(on_known_thread, on_thread(line, launches.start_ps), on_any(launches.start_ps))

    @functools.cached_property
    def _operator_threads(self) -> set[tuple[int | str, int | str]]:
        return set(map(attrgetter("pid", "tid"), self._events[_OPERATOR]))

    def steps(self, rules: MarkerRules) -> tuple[list[Marker], tuple[Ints, Ints] | None]:
        """The steps, and each launch's correlation id and marker."""
        annotations = JsonPlane("", self._events[_ANNOTATION], self._origin_us)
        query = marker_query(annotations, rules)
        if query is None:
            return [], None
        steps = Steps(annotations, annotations.select(query)[0], rules)
        marker = self._ask(annotations, steps.on_thread, steps.on_any_thread)
        return steps.markers, (self._launches[1].stat("correlation"), marker)

    def modules(self) -> tuple[list[str], Ints, Ints]:
        """Name stacks, of which the last is empty, and each launch's correlation id and index among them."""
        events = [event for event in self._events[_PYTHON] if event.name.startswith(_MODULE)]
        if not events:
            return _NO_MODULES
        plane = JsonPlane("", events, self._origin_us)
        calls = plane.select(Query())[0].ordered()
        stacks: dict[tuple[int, int], int] = {}  # by the parent's stack and the module
        texts: list[str] = []
        stack = np.full(len(calls) + 1, -1)
        for _, rows in columns.rows_by(calls.line):
            parents = columns.take(rows, columns.parents(calls.end_ps[rows]))
            for row, parent, kind in zip(rows.tolist(), parents.tolist(), calls.kind[rows].tolist(), strict=True):
                stack[row] = stacks.setdefault((outer := int(stack[parent]), kind), len(stacks))
                if len(stacks) > len(texts):
                    texts.append(f"{texts[outer] if outer >= 0 else ''}{plane.kinds[kind].removeprefix(_MODULE)}/")
        call = self._ask(plane, calls.enclosing, functools.partial(columns.enclosing, calls.start_ps, calls.end_ps))
        return [*texts, ""], self._launches[1].stat("correlation"), stack[call]


def _graph_gap(count: int) -> list[Gap]:
    message = f"{count} kernels ran inside CUDA or HIP graphs, which keep their step and name but hide their operators."
    return [Gap("hidden_ops", message)] if count else []
