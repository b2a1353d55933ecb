"""Reads one trace file of any format and back end."""

import dataclasses
import functools
import mmap
import re
from collections.abc import Sequence
from operator import attrgetter
from typing import IO

from decode_prof.errors import InputError
from decode_prof.trace import cpu, files, gpu, tpu
from decode_prof.trace.columns import DamagedError
from decode_prof.trace.form import Gap, Trace
from decode_prof.trace.hlo import Programs
from decode_prof.trace.host import is_compilation
from decode_prof.trace.markers import MarkerRules
from decode_prof.trace.planes import Plane, as_number
from decode_prof.trace.xplane import XSpace

_JSON_EVENT_CAP = 1_000_000
_LONG_AGO_NS = 10**18  # a time above this counts from 1970, and not from the start of the trace


def read(file: IO[bytes], name: str, rules: MarkerRules, on_disk: bool = True) -> Trace:
    """A trace with no op events is returned too, with a gap that says why."""
    try:
        kind, mapped = files.load(file, on_disk)
        return _xplane(mapped, rules) if kind == "xplane" else _json(mapped, rules)
    except files.UnreadableError as error:
        raise InputError(f"cannot read {name}: {error}.") from error
    except DamagedError as error:
        raise InputError(f"{name} is damaged: {error}. Copy or record it again.") from error


def _xplane(mapped: mmap.mmap, rules: MarkerRules) -> Trace:
    space = XSpace(mapped)
    programs = Programs(
        (name, functools.partial(lambda plane, kind: plane.kind_stats(kind).get("Hlo Proto"), plane, kind))
        for plane in space.planes
        if plane.name == "/host:metadata"
        for kind, name in enumerate(plane.kinds)
    )
    gaps = [
        Gap("dropped_events" if "drop" in text.lower() else "profiler_warning", f"The profiler reported: {text}")
        for text in space.complaints
    ]
    starts = (plane.stats.get("profile_start_time") for plane in space.planes if plane.name == "Task Environment")
    start_ns = max(as_number(next(starts, None)), 0)
    epoch_ns = space.origin_ns if space.origin_ns > _LONG_AGO_NS else start_ns + space.origin_ns if start_ns else None
    trace, names = _planes(space.planes, programs, rules, gaps), [plane.name for plane in space.planes]
    return dataclasses.replace(trace, origin_ns=space.origin_ns, epoch_ns=epoch_ns, planes=names)


def _json(mapped: mmap.mmap, rules: MarkerRules) -> Trace:
    from decode_prof.trace import chrome, kineto

    document = chrome.load(mapped)
    if document.trace_events is None:
        raise files.UnreadableError("it is JSON, but has no traceEvents")
    if trace := kineto.read(document, rules):
        return _explained(trace, "PyTorch recorded no GPU kernels. Profile with ProfilerActivity.CUDA")
    gaps = []
    if list(map(attrgetter("ph"), document.trace_events)).count("X") >= _JSON_EVENT_CAP:
        message = "The JSON export stops at a million events, so later ops are missing. Analyze the .xplane.pb instead."
        gaps.append(Gap("event_cap", message))
    return _planes(chrome.processes(document.trace_events), Programs(), rules, gaps)


def _planes(planes: Sequence[Plane], programs: Programs, rules: MarkerRules, gaps: list[Gap]) -> Trace:
    host = next((plane for plane in planes if re.fullmatch(r"/host:(CPU.*|\d+)", plane.name)), None)
    trace, why = Trace("", [], [], []), "it has no device planes and no host plane"
    accelerators: list[Plane] = []
    for pattern, backend in ((tpu.PLANE, tpu.read), (gpu.PLANE, gpu.read)):
        if devices := [plane for plane in planes if pattern.fullmatch(plane.name)]:
            accelerators, trace = devices, backend(devices, host, programs, rules)
            why = "its devices recorded nothing. Wait for the work inside the trace; on NVIDIA, check that CUPTI loads"
    if host and not trace.timelines and (not accelerators or any(name.startswith(cpu.END) for name in host.kinds)):
        trace = cpu.read(host, programs, rules)
        why = (
            "it has only host events. Nothing ran or was waited for inside the trace, the host tracer level was 0, "
            "or this XLA is too old to record CPU ops"
        )
    if dropped := sum(max(as_number(plane.stats.get("dropped_traces")), 0) for plane in accelerators):
        gaps.append(
            Gap("dropped_events", f"The profiler dropped {dropped} events, so ops are missing. Trace fewer steps.")
        )
    compiled = host is not None and any(map(is_compilation, host.kinds))
    return _explained(dataclasses.replace(trace, gaps=trace.gaps + gaps, compiled=compiled), why)


def _explained(trace: Trace, why_no_ops: str) -> Trace:
    if trace.timelines:
        return trace
    return dataclasses.replace(trace, gaps=[Gap("no_ops", f"The trace has no op events: {why_no_ops}."), *trace.gaps])
