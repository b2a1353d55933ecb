"""Traces that the tests build, for the cases that no recording covers. Nothing here came from real hardware.

The encoder is written apart from the reader, from xplane.proto. Times are in microseconds.
"""

import json
import struct
from dataclasses import dataclass, field

US = 1_000_000


def varint(number):
    number %= 2**64
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def proto(*fields):
    """From (number, value) pairs."""
    parts = []
    for number, value in fields:
        if isinstance(value, int):
            parts.append(varint(number << 3) + varint(value))
        elif isinstance(value, float):
            parts.append(varint(number << 3 | 1) + struct.pack("<d", value))
        else:
            content = value.encode() if isinstance(value, str) else value
            parts.append(varint(number << 3 | 2) + varint(len(content)) + content)
    return b"".join(parts)


class Inline(str):
    """A text stored in its stat, and not as a reference."""


@dataclass
class Event:
    name: str
    start: float
    duration: float
    stats: dict = field(default_factory=dict)
    shared: dict = field(default_factory=dict)  # the stats of its metadata
    display: str = ""


@dataclass
class Plane:
    name: str
    lines: dict = field(default_factory=dict)
    stats: dict = field(default_factory=dict)
    hlo: dict = field(default_factory=dict)  # from `name(id)` to HLO text
    arrange: object = list  # reorders the fields of each event

    def encode(self, plane_id):
        names, kinds = {}, {}

        def name_id(name):
            return names.setdefault(name, len(names) + 1)

        def stats(number, values):
            for name, value in values.items():
                if type(value) is str:
                    typed = 7, name_id(value)
                elif isinstance(value, int):
                    typed = 4 if value < 2**63 else 3, value
                else:
                    typed = {Inline: 5, bytes: 6, float: 2}[type(value)], value
                yield number, proto((1, name_id(name)), typed)

        def kind(name, display, shared):
            key = kinds.setdefault((name, display, *shared.items()), len(kinds) + 1)
            metadata[key] = proto((1, key), (2, name), (4, display), *stats(5, shared))
            return key

        def event(each):
            head = (1, kind(each.name, each.display, each.shared)), (2, round(each.start * US))
            duration = [(3, round(each.duration * US))] * bool(each.duration)
            return 4, proto(*self.arrange([*head, *duration, *stats(4, each.stats)]))

        metadata = {}
        lines = [
            (3, proto((1, index + 1), (2, name), *map(event, events)))
            for index, (name, events) in enumerate(self.lines.items())
        ]
        for name, text in self.hlo.items():
            key = int(name.rpartition("(")[2][:-1])
            metadata[key] = proto((1, key), (2, name), *stats(5, {"Hlo Proto": hlo_proto(text)}))
        own = list(stats(6, self.stats))
        kind_table = [(4, proto((1, key), (2, value))) for key, value in metadata.items()]
        name_table = [(5, proto((1, key), (2, proto((1, key), (2, name))))) for name, key in names.items()]
        return proto((1, plane_id), (2, self.name), *lines, *kind_table, *name_table, *own)


def hlo_proto(text):
    from jaxlib import xla_client

    return proto((1, xla_client.hlo.hlo_module_from_text(text).as_serialized_hlo_module_proto()))


def xspace(*planes, warnings=()):
    return proto(*((1, plane.encode(index)) for index, plane in enumerate(planes)), *((3, text) for text in warnings))


def save(path, *planes, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(xspace(*planes, **options))
    return path


def save_json(path, *planes):
    """As JAX exports a trace: every argument is a text, and flows, program ids and HLO are lost."""
    events = []
    for pid, plane in enumerate(planes):
        events.append({"ph": "M", "pid": pid, "name": "process_name", "args": {"name": plane.name}})
        for tid, (name, line) in enumerate(plane.lines.items()):
            events.append({"ph": "M", "pid": pid, "tid": tid, "name": "thread_name", "args": {"name": name}})
            for each in line:
                args = {k: str(v) for k, v in (each.shared | each.stats).items() if k[0] != "_" and k != "program_id"}
                where = {"ph": "X", "pid": pid, "tid": tid, "ts": each.start, "dur": each.duration}
                events.append(where | {"name": each.display or each.name, "args": args})
    path.write_text(json.dumps({"traceEvents": [*events, {}]}))
    return path


def tpu_op(name, start, duration, category="loop fusion", scope="", program=7, **shared):
    shared |= {"program_id": program, "symbol_id": int.from_bytes(name.encode()) % 99991, "hlo_category": category}
    shared |= {"tf_op": f"jit(f)/{scope}/op:"} if scope else {}
    return Event(f"%{name} = f32[8] op()", start, duration, {}, shared, name)


def kernel(name, start, duration, correlation, op=None, program=7):
    stats = {"correlation_id": correlation, "kernel_details": "regs:8"}
    return Event(
        name, start, duration, stats | ({"hlo_op": op, "hlo_module": "jit_f", "program_id": program} if op else {})
    )


def gpu_trace(steps=2, scale=1):
    """Prefill and `steps` generate steps of one kernel each, all launched before the first one runs."""
    names = ["prefill"] + ["generate"] * steps
    python = [Event(name, 10 * i, 8, {"step": max(i - 1, 0)}) for i, name in enumerate(names)]
    python += [Event("launch", 10 * i + 1, 1, {"correlation_id": i + 1}) for i in range(len(names))]
    kernels = [kernel("gemm", 1000 + 100 * scale * i, 100 * scale, i + 1, "dot.1") for i in range(len(names))]
    return Plane("/device:GPU:0", {"Stream #1(Compute)": kernels}), Plane("/host:CPU", {"python": python})


def xprof_rows(path):
    """XProf's hlo_stats: (count, total, self) for each program id and op."""
    from xprof.convert.raw_to_tool_data import xspace_to_tool_data

    data = json.loads(xspace_to_tool_data([str(path)], "hlo_stats", {"use_saved_result": False})[0])
    rows = [
        dict(zip((c["id"] for c in data["cols"]), (cell["v"] for cell in row["c"]), strict=True))
        for row in data["rows"]
    ]
    return {
        (r["program_id"], r["hlo_op_name"]): (r["occurrences"], r["total_time"], r["total_self_time"]) for r in rows
    }


def our_rows(profile):
    rows = {}
    for op in profile.ops:
        before = rows.get((op.program_id, op.op), (0, 0, 0))
        rows[op.program_id, op.op] = before[0] + op.count, before[1] + op.total_us, before[2] + op.self_us
    return rows


def hlo_trace(path, hlo, events, kind="NVIDIA H200", **details):
    """One generate step on a GPU. Each event is an op's name, for 10 us, or a name and a duration."""
    kernels, start = [], 100
    for name, duration in ((each, 10) if isinstance(each, str) else each for each in events):
        kernels.append(kernel(f"k_{name}", start, duration, 1, name))
        start += duration
    python = [Event("generate", 0, 8, details), Event("launch", 1, 1, {"correlation_id": 1})]
    device = Plane("/device:GPU:0", {"Stream #1": kernels}, {"gpu_device_name": kind})
    return save(path, Plane("/host:metadata", hlo={"jit_f(7)": hlo}), device, Plane("/host:CPU", {"python": python}))
