"""`diff`: what changed between two sides, each of one or more runs or traces."""

import os
from collections.abc import Sequence

import msgspec
import yaml

from decode_prof import run_folder
from decode_prof.analysis import digest
from decode_prof.analysis.changes import Comparison
from decode_prof.analysis.comparison import compare
from decode_prof.analysis.digest import Digest
from decode_prof.commands import saved
from decode_prof.commands.analyze import process
from decode_prof.commands.sources import PathLike, Source, find
from decode_prof.errors import CaptureError, InputError
from decode_prof.trace.locate import Location

Side = PathLike | Sequence[PathLike]
_NOT_SETTINGS = (
    "run_name",
    "base_output_directory",
    "coordinator_address",
    "jax_cache_dir",
    "device",
    "network_device",
)


def diff(a: Side, b: Side, *, markers: Sequence[str] = (), complete: bool = False) -> Comparison:
    """How B differs from A. A side is anything that `analyze` reads, a folder of run folders, or a list of those.

    With `complete`, a run that ended early raises CaptureError.
    """
    sides = [{str(source.root): _digest(source, markers) for source in _sources(side)} for side in (a, b)]
    for side in sides:
        (first, usual), *others = side.items()
        for name, run in others:
            if key := next(
                (key for key in usual.facts | run.facts if usual.facts.get(key) != run.facts.get(key)), None
            ):
                raise InputError(f"the runs of one side must be alike, but {first} and {name} differ in {key}.")
        if complete and (cut := [name for name, run in side.items() if not run.complete]):
            raise CaptureError(f"{cut[0]} ended early, so it cannot pass or fail a gate. Run it again.")
    return compare(*sides)


def _sources(side: Side) -> list[Source]:
    paths = [side] if isinstance(side, str | os.PathLike) else list(side)
    if not paths:
        raise InputError("each side of a comparison needs a run.")
    return [find(each) for path in paths for each in _runs_under(Location.parse(path)) or [str(path)]]


def _runs_under(root: Location) -> list[str]:
    if root.is_file() or (root / run_folder.RECORD).is_file():
        return []
    folders = (file.parent for file in root.files() if file.name == run_folder.RECORD)
    return sorted(str(folder) for folder in folders if folder.name != run_folder.SECOND_CAPTURE)


def _digest(source: Source, markers: Sequence[str]) -> Digest:
    kept = None if markers else saved.digest_of(source)
    found = kept or digest.of(process(source, None, (), markers), source.run)
    return (
        msgspec.structs.replace(found, facts=_settings(source.root / run_folder.CONFIG) | found.facts)
        if source.run
        else found
    )


def _settings(config: Location) -> dict[str, str]:
    if not config.is_file():
        return {}
    with config.open() as file:
        try:
            keys = yaml.safe_load(file.read())
            return {key: str(value) for key, value in keys.items() if key not in _NOT_SETTINGS}
        except (yaml.YAMLError, AttributeError) as error:
            raise InputError(f"{config} is not a run's config: it was edited, or is damaged.") from error
