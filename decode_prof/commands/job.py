"""The main job: checks everything that can be checked, decodes under the profiler, and post-processes."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from decode_prof import run_folder
from decode_prof.config.load import Overrides, load
from decode_prof.errors import CheckError, InputError
from decode_prof.model.source import resolve

if TYPE_CHECKING:
    from decode_prof.analysis.results import Profile
    from decode_prof.capture.profiler import Hook
    from decode_prof.commands.destination import Destination
    from decode_prof.commands.loop import Loop

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Run:
    folder: Path | str  # a text if it is a URL
    tokens: list[list[int]]
    text: list[str]
    profile: "Profile | None"  # None on every host but the first
    hook_errors: list[Exception]  # of the hooks that were passed in


def run(config: str | Path, overrides: Overrides = (), post_process: "Sequence[Hook]" = ()) -> Run:
    """Decodes and profiles. `overrides` is a list of `key=value` texts, or a mapping.

    Each hook is called with the run folder, after the tables are written. One that fails is logged, and the rest go on.
    """
    settings = load(config, overrides)
    source = resolve(settings)

    from decode_prof.engine import prompts  # imports come as late as they can, so that bad input is refused quickly

    tokenizer = prompts.Tokenizer(source)
    rows = prompts.encode_prompts(settings, source, tokenizer)
    if "://" not in settings.base_output_directory:
        run_folder.ensure_writable(Path(settings.base_output_directory).expanduser())

    from decode_prof.commands.destination import Destination
    from decode_prof.commands.loop import Loop
    from decode_prof.engine.build import Plan

    plan = Plan(settings, source, rows)
    names = plan.mesh.local_devices[0].device_kind, source.label
    destination = Destination(settings.base_output_directory, *map(run_folder.folder_name, names))
    loop = Loop(plan, tokenizer)
    destination.claim(settings.run_name)
    result = _decode(loop, destination, post_process)
    expected = settings.autoregressive_decode_assert
    if not result.text[0].startswith(expected):
        raise CheckError(
            f"autoregressive_decode_assert: the text starts with {result.text[0][: len(expected) + 20]!r}, "
            f"not {expected!r}. The run is in {result.folder}."
        )
    return result


def _decode(loop: "Loop", destination: "Destination", post_process: "Sequence[Hook]") -> Run:
    from decode_prof.commands.analyze import analyze

    profiles = []

    def tables(folder: Path) -> None:
        destination.gather(together=loop.complete)
        if destination.leads:
            profiles.append(analyze(folder, folder))

    try:
        failures = loop.decode(destination.local, [tables, *(post_process if destination.leads else ())])
    except BaseException:
        _log.warning("The trace and the step times so far are in %s", destination.folder)
        raise
    finally:
        destination.finish()
    if destination.leads and not profiles:
        raise failures[0]
    return Run(destination.folder, loop.tokens, loop.text, profiles[0] if profiles else None, failures)
