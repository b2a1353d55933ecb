"""The main job: checks everything that can be checked, decodes under the profiler, and post-processes."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from decode_prof import peaks, run_folder
from decode_prof.config.load import Overrides, load
from decode_prof.config.schema import Config
from decode_prof.errors import CheckError

if TYPE_CHECKING:
    from decode_prof.analysis.results import Profile
    from decode_prof.capture.profiler import Hook
    from decode_prof.commands.destination import Destination
    from decode_prof.commands.loop import Loop
    from decode_prof.engine.build import Plan
    from decode_prof.engine.kept import Kept

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Run:
    folder: Path | str  # a text if it is a URL
    tokens: list[list[int]]
    text: list[str]
    profile: "Profile | None"  # None on every host but the first
    hook_errors: list[Exception]  # of the hooks that were passed in
    without_command_buffers: "Profile | None" = None  # the second capture, if command buffers hid ops in the first


def run(config: str | Path, overrides: Overrides = (), post_process: "Sequence[Hook]" = ()) -> Run:
    """Decodes and profiles. `overrides` is a list of `key=value` texts, or a mapping.

    Each hook is called with the run folder, after the tables are written. One that fails is logged, and the rest go on.
    """
    return execute(load(config, overrides), post_process)[0]


def execute(settings: Config, post_process: "Sequence[Hook]" = (), kept: "Kept | None" = None) -> "tuple[Run, Plan]":
    from decode_prof.capture.recorder import recording  # imports come late, so that bad input is refused quickly

    with recording():  # the spans wait in memory until there is a run folder
        loop, destination = _prepare(settings, kept)
        result = _decode(loop, destination, post_process)
    expected = settings.autoregressive_decode_assert
    if not result.text[0].startswith(expected):
        raise CheckError(
            f"autoregressive_decode_assert: the text starts with {result.text[0][: len(expected) + 20]!r}, "
            f"not {expected!r}. The run is in {result.folder}."
        )
    return result, loop.plan


def _prepare(settings: Config, kept: "Kept | None") -> "tuple[Loop, Destination]":
    from decode_prof.model.source import resolve
    from decode_prof.spans import trace_scope

    source = resolve(settings)
    own_peaks = peaks.read(settings.peaks_file) if settings.peaks_file else {}

    from decode_prof.engine import prompts

    with trace_scope("tokenizer.encode", "compute"):
        tokenizer = prompts.Tokenizer(source)
        rows = prompts.encode_prompts(settings, source, tokenizer)
    if "://" not in settings.base_output_directory:
        run_folder.ensure_writable(Path(settings.base_output_directory).expanduser())

    from decode_prof.commands.destination import Destination
    from decode_prof.commands.loop import Loop
    from decode_prof.engine.build import Plan
    from decode_prof.engine.devices import within_memory

    plan = Plan(settings, source, rows)
    names = plan.mesh.local_devices[0].device_kind, source.label
    destination = Destination(settings.base_output_directory, *map(run_folder.folder_name, names))
    with within_memory():
        loop = Loop(plan, tokenizer, own_peaks, kept)
    destination.claim(settings.run_name)
    return loop, destination


def _decode(loop: "Loop", destination: "Destination", post_process: "Sequence[Hook]") -> Run:
    tables = _Tables(loop, destination)
    try:
        failures = loop.decode(destination.local, [tables, *(post_process if destination.leads else ())])
    except BaseException:
        _log.warning("The trace and the step times so far are in %s", destination.folder)
        raise
    finally:
        destination.finish()
    if tables.error:
        raise tables.error
    return Run(destination.folder, loop.tokens, loop.text, tables.profile, failures, tables.second)


class _Tables:
    """The built-in hook, on every host. The first one writes the results."""

    def __init__(self, loop: "Loop", destination: "Destination") -> None:
        self._loop, self._destination = loop, destination
        self.profile: Profile | None = None
        self.second: Profile | None = None
        self.error: Exception | None = None

    def __call__(self, folder: Path) -> None:
        try:
            self._post_process(folder)
        except Exception as error:  # the job's own, raised once the user's hooks have run
            self.error = error

    def _post_process(self, folder: Path) -> None:
        from decode_prof.commands.analyze import analyze
        from decode_prof.commands.destination import from_leader

        try:
            self.profile = self._write(folder, "", self._loop)
        finally:
            hidden = self.profile and any(check.id == "hidden_ops" for check in self.profile.checks)
            again = self._loop.complete and from_leader("again" if hidden else "")
        if again:
            second = self._loop.without_command_buffers()
            second.decode(folder / run_folder.SECOND_CAPTURE, ())
            self.second = self._write(folder, run_folder.SECOND_CAPTURE, second)
            self.profile = self.profile and analyze(folder, folder)  # whose checks now lead to the second capture

    def _write(self, folder: Path, inner: str, loop: "Loop") -> "Profile | None":
        from decode_prof.commands.analyze import post_process

        self._destination.gather(loop.complete, inner)
        return post_process(folder / inner) if self._destination.leads else None
