"""Tracks as a Chrome trace in JSON, which Perfetto opens."""

import io
from collections.abc import Iterable

import msgspec

from decode_prof.analysis.results import Track

_Event = dict[str, object]


def export(tracks: Iterable[Track]) -> bytes:
    file = io.BytesIO()
    processes: dict[str, int] = {}
    threads: dict[tuple[str, str], int] = {}
    for track in tracks:
        events: list[_Event] = []
        if track.process not in processes:
            processes[track.process] = len(processes) + 1
            events.append({"ph": "M", "name": "process_name", "pid": len(processes), "args": {"name": track.process}})
        pid, known = processes[track.process], (track.process, track.name) in threads
        tid = threads.setdefault((track.process, track.name), len(threads) + 1)
        events += [{"ph": "M", "name": "thread_name", "pid": pid, "tid": tid, "args": {"name": track.name}}] * (
            not known
        )
        for name, start_ps, duration_ps, args, category in track.spans:
            # Perfetto works in whole nanoseconds, and would see an overlap in ends that round differently.
            start_ns, end_ns = start_ps // 1000, (start_ps + duration_ps) // 1000
            kind: _Event = {"ph": "X", "dur": (end_ns - start_ns) / 1e3} if duration_ps else {"ph": "i", "s": "t"}
            events.append(
                {"name": name, "cat": category, "ts": start_ns / 1e3, "pid": pid, "tid": tid, "args": args or {}} | kind
            )
        if events:
            file.write((b",\n" if file.tell() else b"") + msgspec.json.encode(events)[1:-1])
    return b'{"displayTimeUnit":"ms","traceEvents":[\n%s\n]}\n' % file.getbuffer()
