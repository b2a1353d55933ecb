"""Turns what was typed for one key into a value of that key's type.

Text is read by the type of its key and not by its looks, so `prompt: no` is a prompt and `1e-5` is a number.
"""

import difflib
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec
import yaml
from msgspec import inspect

from decode_prof.config import maxtext
from decode_prof.config.schema import KEYS
from decode_prof.errors import InputError
from decode_prof.names import BOOLEANS

_SHORT_DTYPES = {"f32": "float32", "fp32": "float32", "bf16": "bfloat16", "f16": "float16", "fp16": "float16"}


def typed(key: str, value: object, where: str) -> object:
    """The value as the key's type. `where` says where it was written, for the error."""
    if maxtext.has_no_effect(key, value, where):
        return None
    if key not in KEYS:
        nearest = difflib.get_close_matches(key.lower(), KEYS, n=1)
        advice = f"Did you mean {nearest[0]}?" if nearest else "configs/base.yml lists every key."
        raise InputError(f"{where}: unknown key {key!r}. {maxtext.ADVICE.get(key, advice)}")
    info = inspect.type_info(KEYS[key])
    kinds = info.types if isinstance(info, inspect.UnionType) else (info,)
    for reading in _readings(value, kinds):
        with suppress(msgspec.ValidationError):
            return msgspec.convert(reading, KEYS[key])
    raise InputError(f"{where}: {key} must be {' or '.join(map(_describe, kinds))}, not {value!r}.")


def typed_line(key: str, text: str, where: str) -> object:
    """As `typed`, for a value outside a file, where a list or map is written `[silu, linear]` or `{name: 1}`."""
    one_bare_word = re.fullmatch(r"\[[^,'\"]+\]", text)
    if text[:1] + text[-1:] in ("[]", "{}") and not (key == "prompt" and one_bare_word):  # such as [MASK]
        with suppress(yaml.YAMLError, RecursionError, InputError):
            return typed(key, yaml.load(text, yaml.BaseLoader), where)
    return typed(key, text, where)


def _readings(value: object, kinds: tuple[inspect.Type, ...]) -> Iterator[object]:
    """What the writer may have meant, the most literal first."""
    if isinstance(value, dict):
        yield {name: _option(item) for name, item in value.items()}
    yield str(value) if isinstance(value, Path) else value
    text = "" if value is None else value
    if not isinstance(text, str):
        return
    text = text.strip().lower()
    if text in ("", "~", "null", "none"):
        yield from (None, "", {})
    yield BOOLEANS.get(text, _SHORT_DTYPES.get(text, text))
    with suppress(ValueError):
        number = float(text)
        yield int(number) if number.is_integer() else number
        if number in (0, 1) and any(isinstance(kind, inspect.BoolType) for kind in kinds):
            yield bool(number)


def _option(value: object) -> object:
    """An entry of a free-form map, which has only its looks to go by."""
    if not isinstance(value, str):
        return value
    return int(value) if re.fullmatch(r"-?\d{1,18}", value) else BOOLEANS.get(value.lower(), value)


def _describe(kind: inspect.Type) -> str:
    match kind:
        case inspect.IntType():
            return f"a whole number from {kind.ge} to {kind.le if kind.lt is None else kind.lt - 1}"
        case inspect.FloatType():
            return f"a number from {kind.ge} to {kind.le}" if kind.gt is None else f"a number above {kind.gt}"
        case inspect.BoolType():
            return "true or false"
        case inspect.LiteralType():
            return "one of " + ", ".join(map(repr, kind.values))
        case inspect.VarTupleType():
            return f"a list with each entry {_describe(kind.item_type)}"
        case inspect.DictType():
            return "a map of names to numbers, booleans or texts"
        case inspect.StrType():
            return "a text that is not empty" if kind.min_length else "a text"
    return "null"
