"""Finds the record, captures and spans that a TRACE argument stands for."""

import dataclasses
import os
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from decode_prof import record, run_folder
from decode_prof.analysis.results import Check
from decode_prof.trace import locate
from decode_prof.trace.locate import Location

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
    if spans:  # rank 0, which writes the record, was killed or took no part
        traced = any(map(locate.is_trace, (root / run_folder.CAPTURES).files()))
        return Source(root, locate.captures(root / run_folder.CAPTURES) if traced else [], None, [], spans)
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
        message = (
            f"{len(newest)} files were read as the hosts or ranks of one capture: {', '.join(host_names(newest))}."
        )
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


def _results_name(*parts: str) -> str:
    return run_folder.folder_name("-".join(("decode_prof", *parts)))


def _capture_path(capture: list[Location]) -> Location:
    return capture[0].parent if capture[0].parent.is_capture else capture[0]


def host_names(capture: list[Location]) -> list[str]:
    stems = [locate.stem(file) for file in capture]
    return stems if len(set(stems)) == len(stems) else [f"{f.parent.name}/{locate.stem(f)}" for f in capture]
