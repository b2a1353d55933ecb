"""The points of a sweep, from overrides of the form `key=a,b,c`."""

import itertools
import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from decode_prof.config import load, maxtext
from decode_prof.config.schema import Config
from decode_prof.config.sizes import PREFILL_REPEATS
from decode_prof.config.values import typed, typed_line
from decode_prof.errors import InputError

MAX_POINTS = 4096
_PROMPT, _TARGET = "max_prefill_predict_length", "max_target_length"
_NOT_SWEPT = ("base_output_directory", "run_name")
# A comma in brackets is part of a list, and in a prompt so is one with a space after it.
_VALUE, _TEXT = (re.compile(rf"(?:^|,)((?:\[[^]]*]|{{[^}}]*}}|{more}[^,])*)") for more in ("", ", |"))


class Point(NamedTuple):
    values: dict[str, str]  # of the swept keys, as they were typed
    config: Config | InputError


def points(path: str | Path, overrides: load.Overrides) -> list[Point]:
    """Every combination, with the last key changing fastest. In a mapping, a list holds a key's values.

    A value that its key cannot take is refused. A combination that breaks a rule is a point with that error.
    """
    axes, below = _axes(overrides), load.read(path)
    if (count := math.prod(map(len, axes.values()))) > MAX_POINTS:
        raise InputError(f"this grid has {count} points, and a sweep takes up to {MAX_POINTS}.")
    fixed: dict[str, Any] = maxtext.without_foreign_keys(
        below | {key: next(iter(each.values())) for key, each in axes.items()}
    )
    fixed["prefill_repeats"] = fixed["prefill_repeats"] or PREFILL_REPEATS
    swept = {key: each for key, each in axes.items() if len(each) > 1 and key in fixed}
    found = []
    for texts in itertools.product(*swept.values()):
        chosen = dict(zip(swept, texts, strict=True))
        values: dict[str, Any] = fixed | {key: swept[key][text] for key, text in chosen.items()}
        if _PROMPT in swept and _TARGET not in axes and values[_PROMPT] >= values[_TARGET]:
            values[_TARGET] = values[_PROMPT] + below[_TARGET] - below[_PROMPT]  # as many generate steps as the file's
        try:
            found.append(Point(chosen, load.checked(values)))
        except InputError as error:
            found.append(Point(chosen, error))
    return found


def _axes(overrides: load.Overrides) -> dict[str, dict[str, object]]:
    """For each key, its values by their texts."""
    axes: dict[str, dict[str, object]] = {}
    if isinstance(overrides, Mapping):
        for key, given in overrides.items():
            listed = given if isinstance(given, Sequence) and not isinstance(given, str) else [given]
            axes[key] = {str(value): typed(key, value, "overrides") for value in listed}
    else:
        for key, text in map(load.split, overrides):
            if key in axes:
                raise InputError(f"{key} is given twice. List its values once, as {key}=a,b.")
            texts = (_TEXT if key == "prompt" else _VALUE).findall(text)
            texts = [each.strip() for each in texts] if len(texts) > 1 else texts
            axes[key] = {each: typed_line(key, each, "command line") for each in texts}
    for key, values in axes.items():
        if not values or (key in _NOT_SWEPT and len(values) > 1):
            raise InputError(f"{key} has {len(values)} values, and needs {'one' if values else 'one or more'}.")
    return axes
