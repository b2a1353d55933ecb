"""`analyze`: the tables for a run folder or for any trace. The built-in `post_process` hook is this too."""

import dataclasses
import gc
import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from decode_prof import peaks, record, run_folder, span_file
from decode_prof.analysis import digest
from decode_prof.analysis.profile import Account, device_kind
from decode_prof.analysis.results import Check, Profile
from decode_prof.commands import digests, results, timelines
from decode_prof.errors import CaptureError, InputError
from decode_prof.trace import locate
from decode_prof.trace.form import Capture
from decode_prof.trace.locate import Location
from decode_prof.trace.markers import MarkerRules
from decode_prof.trace.read import read

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Source:
    """What a TRACE argument stands for."""

    root: Location
    captures: list[list[Location]]
    run: record.RunRecord | None = None
    notes: list[Check] = field(default_factory=list)
    spans: list[Location] = field(default_factory=list)

    @property
    def default_out(self) -> Path:
        """The run folder, or a folder beside the trace. For a remote trace it is in the working directory."""
        if self.root.remote:
            return Path(_results_name(self.root.name))
        if self.run and self.root.is_capture:
            return Path(self.root.path).parents[2] / _results_name(self.root.name)
        if self.run or self.spans:
            return Path(self.root.path)
        files = [Path(file.path) for file in self.captures[0]]
        read = Path(os.path.commonpath(files))  # the one file, or the folder of several
        for folder in (read, *read.parents):
            if folder.match(run_folder.CAPTURES):
                return folder.parents[1] / _results_name(read.relative_to(folder).as_posix())
        if len(files) == 1:
            return read.with_name(_results_name(read.name))
        return read / _results_name(files[0].name, "and-others")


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


def find(trace: PathLike) -> Source:
    root = Location.parse(trace)
    if root.is_capture and not root.is_file() and (root.parent.parent.parent / run_folder.RECORD).is_file():
        return _one_window(find(str(root.parent.parent.parent)), root)
    spans = [file for file in (root / run_folder.SPANS).files() if run_folder.is_spans_file(file.name)]
    if (root / run_folder.RECORD).is_file():
        with (root / run_folder.RECORD).open() as file:
            run = record.parse(file.read(), str(root / run_folder.RECORD))
        folders = [root / run_folder.CAPTURES / name for name in run.captures]
        if run.status == "running":  # the record is saved just before its last trace
            run = _keeping(run, [folder.name for folder in folders if any(map(locate.is_trace, folder.files()))])
        captures = [locate.captures(root / run_folder.CAPTURES / name)[-1] for name in run.captures]
        return Source(root, captures, run, _second_capture_notes(root, run), spans)
    if spans:  # of a process that was killed before it wrote a record
        return Source(root, [], None, [], spans)
    *older, newest = locate.captures(root)
    notes = []
    if older:
        message = (
            f"{root} holds {len(older) + 1} captures, and the newest was read: {_capture_path(newest)}. "
            f"To read another, name it, such as {_capture_path(older[-1])}."
        )
        notes.append(Check("several_captures", "warning", message))
    owner = newest[0].parent.parent.parent.parent  # of <run>/plugins/profile/<capture>/<file>
    if len(owner.path) > len(root.path) and (owner / run_folder.RECORD).is_file():
        source = find(str(owner))
        return dataclasses.replace(source, notes=notes + source.notes)
    if len(newest) > 1:
        message = f"{len(newest)} files were read as the hosts or ranks of one capture: {', '.join(_hosts(newest))}."
        notes.append(Check("hosts", "ok" if newest[0].parent.is_capture else "warning", message))
    return Source(root, [newest], None, notes)


def _keeping(run: record.RunRecord, captures: list[str]) -> record.RunRecord:
    steps = [step if step.capture in captures else msgspec.structs.replace(step, capture=None) for step in run.steps]
    return msgspec.structs.replace(run, captures=captures, steps=steps)


def _one_window(whole: Source, capture: Location) -> Source:
    if not whole.run or capture.name not in whole.run.captures:
        return Source(capture, locate.captures(capture)[-1:])
    steps = [step for step in whole.run.steps if step.capture == capture.name]
    run = msgspec.structs.replace(whole.run, captures=[capture.name], steps=steps, window=None, status="complete")
    return Source(capture, [whole.captures[whole.run.captures.index(capture.name)]], run, [], whole.spans)


def _second_capture_notes(root: Location, run: record.RunRecord) -> list[Check]:
    if run.command_buffers_off:
        message = "This capture ran with command buffers off, to show the ops. Take step times from the run around it."
    elif (root / run_folder.SECOND_CAPTURE / run_folder.RECORD).is_file():
        message = f"The folder {run_folder.SECOND_CAPTURE} in this run has a second capture, which shows every op."
    else:
        return []
    return [Check("second_capture", "warning", message)]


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
        if source.run and out and out.resolve() == Path(source.root.path) and "summary.json" in files and not markers:
            digests.save(source.root, source.run, source.captures, digest.of(profile, source.run))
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


def _results_name(*parts: str) -> str:
    return run_folder.folder_name("-".join(("decode_prof", *parts)))


def _capture_path(capture: list[Location]) -> Location:
    return capture[0].parent if capture[0].parent.is_capture else capture[0]


def _hosts(capture: list[Location]) -> list[str]:
    stems = [locate.stem(file) for file in capture]
    return stems if len(set(stems)) == len(stems) else [f"{f.parent.name}/{locate.stem(f)}" for f in capture]


def _read_capture(capture: list[Location], rules: MarkerRules) -> Capture:
    hosts = {}
    for host, location in zip(_hosts(capture), capture, strict=True):
        with location.open() as file:
            hosts[host] = read(file, str(location), rules, on_disk=not location.remote)
    kinds = {trace.device_kind: host for host, trace in hosts.items() if trace.timelines}
    if len(kinds) > 1:
        found = ", ".join(f"{host} is from {kind}" for kind, host in kinds.items())
        raise InputError(f"the traces in {capture[0].parent} are not of one capture: {found}. Name one file.")
    return Capture(capture[0].parent.name, hosts)
