"""The main job: checks everything that can be checked, decodes under the profiler, and post-processes."""

import datetime
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from decode_prof import run_folder
from decode_prof.config.load import Overrides, load
from decode_prof.errors import DecodeProfError
from decode_prof.model.source import resolve

if TYPE_CHECKING:
    from decode_prof.analysis.results import Profile
    from decode_prof.capture.profiler import Hook

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Run:
    folder: Path
    tokens: list[list[int]]
    text: list[str]
    profile: "Profile"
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
    batch = prompts.pad(rows, prompts.batch_size(settings), settings, source.architecture.vocab_size)
    base = Path(settings.base_output_directory).expanduser()
    run_folder.ensure_writable(base)

    from decode_prof.commands.analyze import analyze
    from decode_prof.commands.loop import Loop

    loop = Loop(settings, source, tokenizer, batch)
    wanted = base / run_folder.folder_name(loop.device_kind) / run_folder.folder_name(source.label)
    wanted /= settings.run_name or f"{datetime.datetime.now():%Y%m%d-%H%M%S}"
    run_folder.ensure_writable(wanted.parent)
    loop.prepare()
    folder = run_folder.claim(wanted)
    if folder != wanted and settings.run_name:
        _log.warning("%s exists, so this run is %s", wanted, folder.name)

    profiles = []

    def tables(folder: Path) -> None:
        profiles.append(analyze(folder, folder))

    try:
        failures = loop.decode(folder, [tables, *post_process])
    except DecodeProfError:
        raise
    except BaseException:
        _log.warning("The trace and the step times so far are in %s", folder)
        raise
    if not profiles:
        raise failures[0]
    return Run(folder, loop.tokens, loop.text, profiles[0], failures)
