"""NVIDIA and AMD GPUs under XLA: kernels and copies on streams, linked to the host by correlation ids."""

import collections
import re
from collections.abc import Mapping, Sequence

import numpy as np

from decode_prof.trace import categories, columns, command_buffers, planes, streams
from decode_prof.trace.form import Ints, Op, Trace
from decode_prof.trace.hlo import Programs
from decode_prof.trace.host import Host
from decode_prof.trace.markers import MarkerRules
from decode_prof.trace.ops import OpTable
from decode_prof.trace.planes import Events, Plane, Query
from decode_prof.trace.steps import marker_query

PLANE = re.compile(r"/device:(GPU:\d+)")
_COMMAND_BUFFER = re.compile(r"command_buffer([._]\d+)?")
_LAUNCHES = Query(names=lambda name: not name.startswith("$"), numbers=("correlation_id",), having="correlation_id")
_EXECUTIONS = Query(names=lambda name: name == "GpuExecutable::ExecuteThunks")


def read(devices: Sequence[Plane], host_plane: Plane | None, programs: Programs, rules: MarkerRules) -> Trace:
    markers = host_plane and marker_query(host_plane, rules)
    host = Host(host_plane, markers, rules, (_LAUNCHES, _EXECUTIONS), flows=True) if host_plane and markers else None
    query = Query(
        lines=lambda name: name.startswith("Stream"),  # the other lines are derived from these
        numbers=("program_id", "correlation_id") if host else ("program_id",),
        texts=("hlo_op", "hlo_module", "name"),
    )
    table, kernels = OpTable(), streams.Kernels(_launches(host) if host else None)
    hidden = mapped = 0
    launched: collections.Counter[tuple[int, str]] = collections.Counter()  # events, by op and kernel
    for plane in devices:
        events = plane.select(query)[0].ordered()
        group, first = columns.group(events.kind, *map(events.stat, ("hlo_op", "hlo_module", "program_id")))
        ops = [_op(plane, events, row) for row in first]
        in_buffer = np.array([_is_hidden(plane, events, row) for row in first], bool)
        marker = kernels.markers(events, events.stat("correlation_id"))
        if in_buffer.any():
            before = int(in_buffer[group].sum())
            ops, group, after = command_buffers.resolve(ops, in_buffer, group, marker, programs)
            hidden, mapped = hidden + after, mapped + before - after
        index = table.add(ops)
        for op, number, count in zip(ops, index.tolist(), np.bincount(group).tolist(), strict=True):
            launched[number, op.kernels[0]] += count
        kernels.add(PLANE.sub(r"\1", plane.name), events, index[group], marker)
    stats = devices[0].stats
    kind = stats.get("gpu_device_name") or f"{stats.get('device_vendor', '')} GPU".strip()
    gaps = kernels.gaps() + command_buffers.gaps(hidden, mapped)
    ops = [_with_events_per_call(op, number, launched) for number, op in enumerate(table.complete(programs))]
    return Trace(str(kind), ops, kernels.timelines, host.steps.markers if host else [], gaps)


def _with_events_per_call(op: Op, number: int, launched: Mapping[tuple[int, str], int]) -> Op:
    """Each call is taken to launch the op's commonest kernel once."""
    counts = [launched[number, kernel] for kernel in op.kernels]
    return op._replace(events_per_call=sum(counts) / max(counts)) if len(counts) > 1 else op


def _is_hidden(plane: Plane, events: Events, row: int) -> bool:
    """A command buffer is a CUDA graph, which the profiler records kernel by kernel or as one event."""
    op, kernel = plane.text(events.stat("hlo_op")[row]), plane.kinds[events.kind[row]]
    return bool(_COMMAND_BUFFER.fullmatch(op)) or kernel.startswith("CudaGraphExec")


def _op(plane: Plane, events: Events, row: int) -> Op:
    kernel = plane.kinds[events.kind[row]]
    name, program, name_stack = (plane.text(events.stat(stat)[row]) for stat in ("hlo_op", "hlo_module", "name"))
    if not name or _is_hidden(plane, events, row):
        name, name_stack = kernel, ""
    program_id = planes.program_id(events.stat("program_id")[row])
    return Op(name, categories.of_name(f"{kernel} {name}"), program, program_id, name_stack, kernels=(kernel,))


def _launches(host: Host) -> tuple[Ints, Ints]:
    """Each launch's correlation id and marker."""
    launches, executions = host.answers
    line, time_ps = host.trace_back(launches.line, launches.start_ps)
    # ROCm records launches on lines of their own, apart from the thread that ran the program.
    adrift = np.flatnonzero(~host.runs_user_code(line))
    execution = columns.enclosing(executions.start_ps, executions.end_ps, time_ps[adrift])
    adrift, executions = adrift[execution >= 0], executions[execution[execution >= 0]]
    line[adrift], time_ps[adrift] = host.trace_back(executions.line, executions.start_ps)
    marker = np.where(host.runs_user_code(line), host.steps.on_thread(line, time_ps), host.steps.on_any_thread(time_ps))
    return launches.stat("correlation_id"), marker
