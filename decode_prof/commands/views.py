"""`table`, `plot` and `export`: views of a trace that are made on request."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from decode_prof import names
from decode_prof.analysis.results import Profile
from decode_prof.commands import results, timelines
from decode_prof.commands.analyze import account_of
from decode_prof.commands.sources import Source
from decode_prof.errors import CaptureError, InputError
from decode_prof.names import Phase
from decode_prof.trace.markers import MarkerRules

if TYPE_CHECKING:
    from decode_prof.report.plots import Options


def traced_phases(profile: Profile) -> list[Phase]:
    if not profile.breakdowns:
        raise InputError("this run has step times but no trace. Run it again with profiler=xplane.")
    return list(profile.breakdowns)


def choose(profile: Profile, phase: Phase | None, step: int | None) -> tuple[Phase, int | None]:
    """The phase to show, and the index of the step with that number."""
    phases = traced_phases(profile)
    phase = phase or names.main_phase(phases)
    if phase not in phases:
        raise InputError(f"--phase {phase}: the trace has only {', '.join(phases)}.")
    numbers = [row.step for row in profile.breakdowns[phase].steps]
    if step is not None and step not in numbers:
        raise InputError(f"--step {step} was not traced. The traced {phase} steps are {_listed(numbers)}.")
    return phase, None if step is None else numbers.index(step)


def _listed(numbers: Sequence[int | None]) -> str:
    texts = [str(number) for number in numbers if number is not None] or ["not numbered"]
    return ", ".join(texts if len(texts) <= 8 else [*texts[:4], "...", *texts[-3:]])


def plot(profile: Profile, folder: Path, options: "Options") -> list[str]:
    """Writes a picture for each phase, and returns their names."""
    from decode_prof.report import plots

    traced = traced_phases(profile)
    phases = [phase for phase in traced if phase != names.OTHER or len(traced) == 1]
    parts = {part for row in profile.layers for part in row.scope.split("/")}
    for name in options.fold:
        if not any(plots.is_named(part, [name]) for part in parts):
            raise InputError(f"--fold {name}: no module has that name. decode-prof table lists them.")
    pictures = {f"{phase}.{options.format}": plots.draw(profile, phase, options) for phase in phases}
    results.write_files(folder, pictures)
    return list(pictures)


def export_vllm(profile: Profile) -> bytes:
    from decode_prof.report import vllm

    if traced_phases(profile) == [names.OTHER]:
        raise InputError("vLLM's format is made of steps, and this trace marks none. Name yours with --marker.")
    return vllm.export(profile)


def export_chrome(source: Source, markers: Sequence[str]) -> bytes:
    from decode_prof.report import chrome

    account = account_of(source, MarkerRules(markers))
    if not account.book.booked and not any(rank.rows for rank in account.ranks):
        raise CaptureError(f"{source.root} has neither op events nor spans.")
    return chrome.export(timelines.merged(account))
