"""Puts an account on a timeline: as further tracks in a run's own trace, or all ranks together on one clock."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

from decode_prof import run_folder
from decode_prof.analysis import track
from decode_prof.analysis.profile import Account
from decode_prof.analysis.results import Track
from decode_prof.trace import writer
from decode_prof.trace.form import Span, Trace

_LAYERS, _SPANS = "/device:CUSTOM:layers", "/device:CUSTOM:spans"


def add_tracks(path: Path, trace: Trace, account: Account) -> None:
    """Each only once. XProf draws the scopes of an accelerator itself."""
    mine = [booked for booked in account.book.booked if booked.trace is trace and trace.device_kind == "cpu"]
    planes = {
        _LAYERS: {f"Layers of {each.timeline.device}": list(track.layers(account.placing, each)) for each in mine}
    }
    for rank in account.ranks:
        if any(each is trace for each in account.traces[rank.header.rank]):
            planes[_SPANS] = track.during(rank, trace)
    fresh = {name: lines for name, lines in planes.items() if lines and name not in trace.planes}
    if fresh:
        added = b"".join(writer.plane(name, trace.origin_ns, lines) for name, lines in fresh.items())
        run_folder.write_file(path, added, append=True)


def merged(account: Account) -> Iterator[Track]:
    """Times count from the earliest start. A trace that does not know its own date starts there too."""
    starts = [trace.epoch_ns for traces in account.traces.values() for trace in traces if trace.epoch_ns is not None]
    starts += [
        min(row.start_ns for row in rank.rows) + rank.header.epoch_offset_ns for rank in account.ranks if rank.rows
    ]
    zero_ns = min(starts, default=0)
    for rank in account.ranks:
        for name, spans in track.host(rank, rank.rows, zero_ns).items():
            yield Track(f"rank {rank.header.rank}", name, spans)
    for number, traces in account.traces.items():
        for trace in traces:
            shift_ps = 1000 * (trace.epoch_ns - zero_ns) if trace.epoch_ns is not None else 0
            yield from _rows(f"rank {number}", "steps", track.steps(trace), shift_ps)
            for booked in (booked for booked in account.book.booked if booked.trace is trace):
                yield from _rows(f"rank {number}", booked.timeline.device, track.ops(account.placing, booked), shift_ps)


def _rows(process: str, name: str, rows: Sequence[Sequence[Span]], shift_ps: int) -> Iterator[Track]:
    for label, spans in zip((f"{name} ({n})" if n > 1 else name for n in itertools.count(1)), rows, strict=False):
        yield Track(process, label, [Span(span.name, span.start_ps + shift_ps, *span[2:]) for span in spans])
