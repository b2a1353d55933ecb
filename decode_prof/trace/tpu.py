"""TPUs: one event for each HLO instruction, inside one for each program run."""

import functools
import re
from collections.abc import Mapping, Sequence

import numpy as np

from decode_prof.trace import categories, columns, order, planes
from decode_prof.trace.form import NO_MARKER, Category, Gap, Ints, Marker, Op, Timeline, Trace
from decode_prof.trace.hlo import Programs, split_name
from decode_prof.trace.host import Host
from decode_prof.trace.markers import MarkerRules
from decode_prof.trace.ops import OpTable
from decode_prof.trace.order import UNLINKED
from decode_prof.trace.planes import ABSENT, MAX_PS, Events, Plane, Query
from decode_prof.trace.steps import marker_query

PLANE = re.compile(r"/device:(TPU:(\d{1,9}))( SparseCore \d+)?")
# Other lines repeat this time: `Async XLA Ops` spans each start and its done, and `XLA TraceMe` lies inside ops.
_OPS = Query(lines=("XLA Ops", "Sparse Core Ops").__contains__, numbers=("device_offset_ps", "device_duration_ps"))
_RUNS = Query(lines="XLA Modules".__eq__, numbers=("run_id",))
_ENQUEUES = Query(names="DoEnqueueProgram".__eq__, numbers=("run_id", "device_ordinal"))
_LAYOUT = re.compile(r"\{[^}]*\}")
_DROPPED = "Trace Buffers Dropped"


def read(devices: Sequence[Plane], host_plane: Plane | None, programs: Programs, rules: MarkerRules) -> Trace:
    markers = host_plane and marker_query(host_plane, rules)
    host = Host(host_plane, markers, rules, (_ENQUEUES,), flows=True) if host_plane and markers else None
    reader = _Reader(host)
    chips: dict[str, list[Plane]] = {}
    for plane in sorted(devices, key=lambda plane: "SparseCore" in plane.name):
        chips.setdefault(PLANE.sub(r"\2", plane.name), []).append(plane)
    timelines = [timeline for number, cores in chips.items() if (timeline := reader.chip(int(number), cores))]
    gaps = order.unlinked_gap(reader.unlinked)
    if any(_DROPPED in plane.kinds for plane in devices):
        gaps.append(Gap("dropped_events", "The TPU's trace buffers overflowed, so ops are missing. Trace fewer steps."))
    kind = str(devices[0].stats.get("device_type_string", "TPU"))
    return Trace(kind, reader.table.complete(programs), timelines, reader.markers, gaps)


class _Reader:
    def __init__(self, host: Host | None) -> None:
        self.table = OpTable()
        self.unlinked = 0
        self.markers: list[Marker] = []
        self._host = host

    def chip(self, number: int, cores: Sequence[Plane]) -> Timeline | None:
        """The main core comes first. Its SparseCores run parts of its programs."""
        main, runs = cores[0].select(_OPS, _RUNS)
        runs = runs.ordered()
        programs = {kind: split_name(cores[0].kinds[kind]) for kind in set(runs.kind.tolist())}
        run_marker = self._run_markers(number, runs, {kind: name for kind, (name, _) in programs.items()})
        parts = [self._core(cores[0], main, runs, programs, run_marker)]
        parts += [self._core(core, core.select(_OPS)[0], runs, programs, run_marker) for core in cores[1:]]
        events = (parts[0] if len(parts) == 1 else planes.concatenate(parts)).ordered()
        if not len(events):
            return None
        sample = main[:: len(main) // 1000 + 1]
        offsets = np.sort(_on_device_clock(sample).start_ps - sample.start_ps)
        offset_ps = int(offsets[len(offsets) // 2]) if len(offsets) else 0
        op, marker, own_ps = (events.stats[name] for name in ("op", "marker", "self_ps"))
        return Timeline(
            f"TPU:{number}", op, marker, events.start_ps, events.duration_ps, own_ps, events.end_ps, offset_ps
        )

    def _core(
        self, plane: Plane, events: Events, runs: Events, programs: Mapping[int, tuple[str, str]], marker: Ints
    ) -> Events:
        """`programs` has the name and id for each kind of run, and `marker` the step of each run."""
        run = columns.enclosing(runs.start_ps, runs.end_ps, events.start_ps)
        run_kind = columns.take(runs.kind, run)
        group, first = columns.group(events.kind, run_kind)
        names = {program_id: name for name, program_id in programs.values()}
        ops = [_op(plane, events, row, programs.get(run_kind[row], ("", ""))[1], names) for row in first.tolist()]
        marker = columns.take(marker, run, UNLINKED if self._host else NO_MARKER).astype(np.int32)
        self.unlinked += int((marker == UNLINKED).sum())
        timed = _on_device_clock(events)
        if self._host and not self.markers and len(events):
            self.markers = _moved(self._host.steps.markers, events.start_ps, timed.start_ps)
        timed.stats.update(op=self.table.add(ops)[group], marker=marker.clip(NO_MARKER), self_ps=timed.self_ps())
        return timed

    def _run_markers(self, number: int, runs: Events, names: Mapping[int, str]) -> Ints:
        host = self._host
        if host is None:
            return np.full(len(runs), NO_MARKER)
        enqueues = host.answers[0]
        keys = enqueues.stat("run_id"), enqueues.stat("device_ordinal")  # run ids count on each device
        enqueue = columns.join(keys, (runs.stat("run_id"), np.full(len(runs), number)))
        line, time_ps = host.trace_back(columns.take(enqueues.line, enqueue), columns.take(enqueues.start_ps, enqueue))
        linked = host.runs_user_code(line)
        marker = np.where(linked, host.steps.on_thread(line, time_ps), UNLINKED)
        if linked.any():
            return marker
        # The JSON export has no flows. A run may seem to start before its call, so only its enqueue bounds that.
        enqueued = enqueue >= 0
        rows = np.flatnonzero(enqueued) if enqueued.any() else np.arange(len(runs))
        latest_ps = np.where(enqueued, time_ps, MAX_PS)[rows]
        marker[rows] = order.match(order.Runs(names, runs.kind[rows], latest_ps), host.calls, host.steps.markers)
        return marker


def _on_device_clock(events: Events) -> Events:
    """An event's own times are mapped onto the host's clock, which can stretch an op or shrink it to nothing."""
    start, duration = events.stat("device_offset_ps"), events.stat("device_duration_ps")
    known = (start != ABSENT) & (duration != ABSENT)
    if not known.all():
        shift = int(np.median((start - events.start_ps)[known])) if known.any() else 0
        start, duration = np.where(known, start, events.start_ps + shift), np.where(known, duration, events.duration_ps)
    if len(events) and (max(-start.min(), start.max(), duration.max()) > MAX_PS or duration.min() < 0):
        raise columns.DamagedError("a TPU op has an impossible time")
    return Events(events.kind, events.line, start, duration)


def _moved(markers: list[Marker], host_ps: Ints, device_ps: Ints) -> list[Marker]:
    """The markers on the device's clock, by the offset between the clocks at the next op."""
    nearest = host_ps.searchsorted([marker.start_ps for marker in markers]).clip(0, len(host_ps) - 1)
    shifts = (device_ps[nearest] - host_ps[nearest]).tolist()
    return [m._replace(start_ps=m.start_ps + shift) for m, shift in zip(markers, shifts, strict=True)]


def _op(plane: Plane, events: Events, row: int, running_id: str, programs: Mapping[str, str]) -> Op:
    stats = plane.describe(events, row)
    name = str(stats.get("display_name") or plane.kinds[events.kind[row]].partition(" = ")[0].lstrip("%"))
    program_id = planes.program_id(planes.as_number(stats.get("program_id"))) or running_id
    kind, name_stack = str(stats.get("hlo_category", "")), str(stats.get("tf_op", "")).rpartition(":")[0]
    # The compiler cannot see inside a custom call, and charges an async transfer to both its start and its done.
    costed = kind != "custom-call" and not kind.endswith("-start")
    flops, moved = (planes.as_number(stats.get(stat)) for stat in ("model_flops", "bytes_accessed"))
    return Op(
        name,
        _category(kind, name.rstrip(".0123456789"), "conv_general" in name_stack),
        programs.get(program_id, ""),
        program_id,
        name_stack,
        source=str(stats.get("source", "")),
        shape=_LAYOUT.sub("", str(stats.get("shape_with_layout", ""))),
        flops=planes.optional(flops) if costed else None,
        bytes=planes.optional(moved) if costed else None,
        offloaded="SparseCore" in plane.name,
    )


@functools.lru_cache(maxsize=4096)
def _category(kind: str, name: str, convolves: bool) -> Category:
    if "convolution" in kind:
        return "convolution" if convolves else "matmul"
    if kind == "data formatting":
        return "copy"
    by_kind, by_name = categories.of_name(kind), categories.of_name(name)
    return by_name if by_kind in categories.VAGUE and by_name != "other" else by_kind
