"""`analyze`: the tables for a run folder or for any trace. The built-in `post_process` hook is this too."""

import gc
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import msgspec

from decode_prof import peaks, record, run_folder, span_file
from decode_prof.analysis.profile import Account, device_kind
from decode_prof.analysis.results import Check, Profile
from decode_prof.commands import results, saved, timelines
from decode_prof.commands.sources import PathLike, Source, find, host_names
from decode_prof.errors import CaptureError, InputError
from decode_prof.trace.form import Capture
from decode_prof.trace.locate import Location
from decode_prof.trace.markers import MarkerRules
from decode_prof.trace.read import read


def analyze(
    trace: PathLike,
    out: PathLike | None = None,
    *,
    only: Collection[str] = (),
    markers: Sequence[str] = (),
    peaks_file: PathLike | None = None,
) -> Profile:
    """The tables of a run folder, a folder of traces or one trace file. With `out`, they are also written there.

    `markers` names further step markers, each as `PHASE=REGEX`, and `peaks_file` gives a device's peaks.
    Raises InputError for what cannot be read, and CaptureError for a capture that cannot be trusted.
    """
    files = results.select([only] if isinstance(only, str) else only)
    return process(find(trace), None if out is None else output_folder(out), files, markers, peaks_file)


def post_process(folder: Path) -> Profile:
    """The built-in hook: all results of a run that has just ended, and the tracks in its traces."""
    return process(find(folder), folder, results.select(()), draw=True)


def output_folder(out: PathLike) -> Path:
    folder = Path(out).expanduser()
    if "://" in str(out):
        raise InputError(f"--out ({out}) must be a local folder.")
    if any(each.match(run_folder.CAPTURES) for each in (folder.absolute(), *folder.absolute().parents)):
        raise InputError(f"--out ({out}) is inside {run_folder.CAPTURES}, where TensorBoard would take it for a trace.")
    return folder


def process(
    source: Source,
    out: Path | None,
    files: Collection[str],
    markers: Sequence[str] = (),
    peaks_file: PathLike | None = None,
    draw: bool = False,
) -> Profile:
    rules = MarkerRules(markers)
    with _no_garbage_collection():
        account = account_of(source, rules)
        captures = account.captures
        profile = account.profile(source.run, _peaks(device_kind(captures, source.run), source.run, peaks_file))
        unused = [
            Check("unused_marker", "warning", f"No event's whole name matches {rule}.") for rule in sorted(rules.unused)
        ]
        profile = msgspec.structs.replace(profile, checks=[*source.notes, *unused, *profile.checks])
        if out and (source.run or not profile.errors):
            results.write(profile, out, files)
        if profile.errors:
            raise CaptureError(f"{source.root}: {' '.join(check.message for check in profile.errors)}")
        if draw:
            for locations, capture in zip(source.captures, captures, strict=True):
                for location, trace in zip(locations, capture.hosts.values(), strict=True):
                    timelines.add_tracks(Path(location.path), trace, account)
        in_place = source.run and out and out.resolve() == Path(source.root.path)
        if in_place and "summary.json" in files and not markers and peaks_file is None:
            saved.save(source, profile)
    return profile


def account_of(source: Source, rules: MarkerRules) -> Account:
    ranks = []
    for location in source.spans:
        with location.open() as file:
            ranks.append(span_file.parse(file.read(), str(location)))
    return Account([_read_capture(capture, rules) for capture in source.captures], list(filter(None, ranks)))


@contextmanager
def _no_garbage_collection() -> Iterator[None]:
    """An analysis keeps nearly all that it builds, so searching that for garbage would only add a third to its time."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def _peaks(kind: str, run: record.RunRecord | None, file: PathLike | None) -> record.Peaks | None:
    recorded = run.devices[0].peaks if run and run.devices else None
    own = None if file is None else peaks.look_up(peaks.read(Path(file)), kind)
    if (found := own or recorded or peaks.packaged(kind)) or file is None:
        return found
    raise InputError(f"{file} has no entry for {kind!r}, which is what the trace calls its device.")


def _read_capture(capture: list[Location], rules: MarkerRules) -> Capture:
    hosts = {}
    for host, location in zip(host_names(capture), capture, strict=True):
        with location.open() as file:
            hosts[host] = read(file, str(location), rules, on_disk=not location.remote)
    kinds = {trace.device_kind: host for host, trace in hosts.items() if trace.timelines}
    if len(kinds) > 1:
        found = ", ".join(f"{host} is from {kind}" for kind, host in kinds.items())
        raise InputError(f"the traces in {capture[0].parent} are not of one capture: {found}. Name one file.")
    return Capture(capture[0].parent.name, hosts)
