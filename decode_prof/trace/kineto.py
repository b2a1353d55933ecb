"""PyTorch's Kineto traces, which vLLM, SGLang and ATOM write."""

import collections
from operator import attrgetter

import numpy as np

from decode_prof.trace import categories, columns, streams
from decode_prof.trace.chrome import Document, Event, JsonPlane
from decode_prof.trace.form import Category, Gap, Ints, Marker, Op, Trace
from decode_prof.trace.hlo import Programs
from decode_prof.trace.markers import MarkerRules
from decode_prof.trace.ops import OpTable
from decode_prof.trace.planes import Query
from decode_prof.trace.steps import Steps, marker_query

# Event categories. Before 2022 they had capitals.
_DEVICE: dict[str, Category | None] = {
    "kernel": None, "gpu_memcpy": "copy", "gpu_memset": "memset", "Kernel": None, "Memcpy": "copy", "Memset": "memset",
}  # fmt: skip
_LAUNCH = ("cuda_runtime", "cuda_driver", "Runtime")
_ANNOTATION, _OPERATOR = "user_annotation", "cpu_op"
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
    markers, launches = _host(by_category, origin_us, rules) if devices else ([], None)
    table, kernels = OpTable(), streams.Kernels(launches)
    in_graphs = 0
    for pid, spans in devices.items():
        plane = JsonPlane("", spans, origin_us)
        category = {event.name: _DEVICE[event.cat] for event in spans}
        ops = table.add([Op(name, category[name] or categories.of_name(name)) for name in plane.kinds])
        events = plane.select(_CORRELATED)[0].ordered()
        correlation = events.stat("correlation")
        kernels.add(f"GPU:{pid}", events, ops[events.kind], correlation)
        sharing = np.bincount(columns.group(correlation[correlation > 0])[0])  # a graph's kernels share its launch
        in_graphs += int(sharing[sharing > 1].sum())
    kind = next((device.name for device in document.device_properties if device.name), "GPU")
    return Trace(kind, table.complete(Programs()), kernels.timelines, markers, kernels.gaps() + _graph_gap(in_graphs))


def _host(
    by_category: dict[str, list[Event]], origin_us: float, rules: MarkerRules
) -> tuple[list[Marker], tuple[Ints, Ints] | None]:
    """The steps, and each launch's correlation id and marker."""
    annotations = JsonPlane("", by_category[_ANNOTATION], origin_us)
    query = marker_query(annotations, rules)
    if query is None:
        return [], None
    steps = Steps(annotations, annotations.select(query)[0], rules)
    runtime = JsonPlane("", [event for category in _LAUNCH for event in by_category[category]], origin_us)
    launches = runtime.select(Query(numbers=("correlation",), having="correlation"))[0]
    lines = {thread: line for line, thread in enumerate(annotations.threads)}
    line = np.array([lines.get(thread, -1) for thread in runtime.threads], np.int64)[launches.line]
    # Some versions record launches under an id that is not their thread's, and then only the time is left to go by.
    known = lines.keys() | {(event.pid, event.tid) for event in by_category[_OPERATOR]}
    on_known_thread = np.array([thread in known for thread in runtime.threads], bool)[launches.line]
    marker = np.where(on_known_thread, steps.on_thread(line, launches.start_ps), steps.on_any_thread(launches.start_ps))
    return steps.markers, (launches.stat("correlation"), marker)


def _graph_gap(count: int) -> list[Gap]:
    message = f"{count} kernels ran inside CUDA or HIP graphs, which keep their step and name but hide their operators."
    return [Gap("hidden_ops", message)] if count else []
