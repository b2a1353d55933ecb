"""Caches a run's results in its folder, so that `diff` and `table` need not read the trace again."""

import contextlib
import functools
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import msgspec

from decode_prof import __version__, run_folder
from decode_prof.analysis import digest
from decode_prof.analysis.digest import Digest
from decode_prof.analysis.results import Breakdown, Floats, Leaf, Profile, StepRow
from decode_prof.commands.sources import Source
from decode_prof.names import Phase

_DIGEST, _PROFILE = ".digest.json", ".profile.json"
_Leaf = tuple[tuple[str, ...], int, float, float, float]  # with an index in place of its op
_Cached = TypeVar("_Cached")


class _File(msgspec.Struct):
    key: str
    content: msgspec.Raw


class _Profile(msgspec.Struct):
    rest: Profile
    breakdowns: dict[Phase, tuple[list[_Leaf], list[StepRow]]]


def save(source: Source, profile: Profile) -> None:
    index = {id(op): number for number, op in enumerate(profile.ops)}
    breakdowns = {
        phase: ([(x.scope, index[id(x.op)], x.per_step_us, x.calls, x.executions) for x in each.leaves], each.steps)
        for phase, each in profile.breakdowns.items()
    }
    rest = msgspec.structs.replace(profile, breakdowns={}, checks=[c for c in profile.checks if c not in source.notes])
    for name, value in ((_DIGEST, digest.of(profile, source.run)), (_PROFILE, _Profile(rest, breakdowns))):
        content = msgspec.Raw(msgspec.json.encode(value))
        run_folder.write_file(Path(source.root.path, name), msgspec.json.encode(_File(_key(source, content), content)))


def digest_of(source: Source) -> Digest | None:
    return _load(source, _DIGEST, Digest)


def profile_of(source: Source, afresh: Callable[[], Profile]) -> Profile:
    """Single steps are not cached, so asking for one reads the trace after all."""
    if (cached := _load(source, _PROFILE, _Profile)) is None:
        return afresh()
    rest, whole = cached.rest, functools.cache(afresh)

    def of_step(phase: Phase, step: int) -> tuple[Floats, Floats]:
        return whole().breakdowns[phase].of_step(step)

    breakdowns = {
        phase: Breakdown([Leaf(x[0], rest.ops[x[1]], *x[2:]) for x in leaves], steps, functools.partial(of_step, phase))
        for phase, (leaves, steps) in cached.breakdowns.items()
    }
    return msgspec.structs.replace(rest, breakdowns=breakdowns, checks=[*source.notes, *rest.checks])


def _load(source: Source, name: str, kind: type[_Cached]) -> _Cached | None:
    if source.run and (source.root / name).is_file():
        with (source.root / name).open() as file, contextlib.suppress(msgspec.DecodeError, UnicodeDecodeError):
            cached = msgspec.json.decode(file.read(), type=_File)
            if cached.key == _key(source, cached.content):
                return msgspec.json.decode(cached.content, type=kind)
    return None


def _key(source: Source, content: msgspec.Raw) -> str:
    """A cache is passed over once it is edited, the run's files change, or another release reads it."""
    sizes = [(file.name, file.size()) for files in (*source.captures, source.spans) for file in files]
    inputs = __version__, source.run, sizes
    return hashlib.sha256(msgspec.json.encode((inputs, content))).hexdigest()
