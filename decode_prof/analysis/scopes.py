"""Scopes from JAX's name stacks, and from the paths of a program's arguments."""

import collections
import functools
import itertools
import re
from collections.abc import Iterable
from typing import NamedTuple

from decode_prof import names
from decode_prof.trace.form import CONTROL

Scope = tuple[str, ...]

_CALL = re.compile(r"(p?jit|pmap|xla_pmap|xla_computation)\([^()]*(\([^()]*\)[^()]*)*\)")
_TRANSFORM = re.compile(r"\b(jvp|transpose|vmap|remat)\(([^()]*)\)")
_WRAPPER = re.compile(
    r"|.*->.*|closed_call|core_call|eval_jaxpr|checkpoint|rematted_computation|shard_map|shmap_body|custom_\w+_call"
)
_LAYER_WORD = re.compile(r".*(layer|block)s?|h", re.IGNORECASE)
_NNX_LEAF = re.compile(r"\.states\[\d+\]\[\d+\]")  # nnx.jit passes a module as a flat list
_MAX_DEPTH = 64
_KEY = re.compile(r"\['([^']*)'\]|\[(\d+)\]|\.(\w+)")
_ARGUMENT = re.compile(rf"\w+({_KEY.pattern})+")


def is_argument(name_stack: str) -> bool:
    return _ARGUMENT.fullmatch(name_stack) is not None


@functools.lru_cache(maxsize=1 << 16)
def of_name_stack(name_stack: str) -> Scope:
    """`jit(f)/layer_0/while/body/mlp/dot_general` is in `layer_0/mlp`. Of several stacks, the first counts."""
    text = name_stack.partition(";")[0]
    if text.endswith("]"):  # older JAX adds the primitive's parameters
        text = text[: text.index("[") if "[" in text else None]
    return _of_path(text[: text.rfind("/") + 1])


@functools.lru_cache(maxsize=1 << 16)
def _of_path(path: str) -> Scope:
    text, changed = _CALL.sub("", path), 1
    while changed:
        text, changed = _TRANSFORM.subn(r"\2", text)
    parts = [part for part in CONTROL.sub("", text).split("/") if not _WRAPPER.fullmatch(part)]
    return tuple(parts[:_MAX_DEPTH])


@functools.lru_cache(maxsize=1 << 16)
def layer_of(scope: Scope) -> Scope:
    """The scope as far as its first numbered part; empty if it has none."""
    return next((scope[: depth + 1] for depth, part in enumerate(scope) if names.NUMBER.search(part)), ())


def stem(layer: Scope) -> str:
    return layer[-1].rstrip("0123456789")[:-1]


@functools.lru_cache(maxsize=1 << 16)
def is_layer(layer: Scope) -> bool:
    """Whether a result of `layer_of` is named like a layer, as `blocks_3` is and `Dense_3` is not."""
    return bool(layer) and is_layer_word(stem(layer))


def is_layer_word(part: str) -> bool:
    return _LAYER_WORD.fullmatch(part) is not None


class Numbering(NamedTuple):
    """Where the number goes for layers that share their names."""

    prefix: Scope
    stem: str

    @classmethod
    def among(cls, repeated: Iterable[Scope], around: Scope) -> "Numbering":
        """A part such as `block`, if most of the repeated scopes have one. Otherwise `layer` is added to `around`."""
        listed = [scope for scope in repeated if scope]
        heads = collections.Counter(head for scope in listed if (head := _through_layer_word(scope)))
        head = next((head for head, count in heads.most_common(1) if 2 * count > len(listed)), (*around, "layer"))
        return cls(head[:-1], head[-1])

    def place(self, scope: Scope, number: int | str) -> Scope:
        shared = len(_through_layer_word(scope)) or len(common([scope, self.prefix]))
        return (*self.prefix, f"{self.stem}_{number}", *scope[shared:])


@functools.lru_cache(maxsize=1 << 16)
def _through_layer_word(scope: Scope) -> Scope:
    return next((scope[: depth + 1] for depth, part in enumerate(scope) if is_layer_word(part)), ())


def common(scopes: Iterable[Scope]) -> Scope:
    shared = itertools.takewhile(lambda parts: len(set(parts)) == 1, zip(*scopes, strict=False))
    return tuple(parts[0] for parts in shared)


@functools.lru_cache(maxsize=1 << 16)
def of_argument(path: str) -> Scope:
    """`params['layers'][0]['mlp']['kernel']` belongs to the module `layers_0/mlp`."""
    if _NNX_LEAF.search(path):
        return ()
    keys = [part for key in _KEY.findall(path) for part in "".join(key).split(".")]
    modules: list[str] = []
    for key in [key for key in keys if key not in ("params", "value", "raw_value")][:-1]:
        if not key.isdigit():
            modules.append(key)
        elif modules:
            modules[-1] += f"_{key}"
        else:
            modules.append(f"{_KEY.split(path)[0]}_{key}")
    return tuple(modules)


class KnownScopes:
    """The scopes that a program's metadata names, so that a weight's path can join them instead of starting a tree."""

    def __init__(self, scopes: Iterable[Scope]) -> None:
        self._by_tail: dict[Scope, Scope] = {}
        prefixes = {scope[:length] for scope in set(scopes) for length in range(1, len(scope) + 1)}
        for scope in sorted(prefixes, key=lambda scope: (len(scope), scope)):
            loose = tuple(map(_loose, scope))
            for start in range(len(scope)):
                known = self._by_tail.setdefault(loose[start:], scope)
                if known != scope and len(known) == len(scope):
                    self._by_tail[loose[start:]] = ()  # such as `mlp`, which every layer has

    def __bool__(self) -> bool:
        return bool(self._by_tail)

    def align(self, path: Scope) -> Scope:
        """Empty if no start of the path is a known scope."""
        loose = tuple(map(_loose, path))
        for length in range(len(path), 0, -1):
            if known := self._by_tail.get(loose[:length]):
                return known + path[length:]
        if len(path) > 1 and (is_layer_word(path[0]) or is_layer(layer_of(path[:1]))):
            inner = self.align(path[1:])  # the layers may have no scope of their own
            return () if is_layer(layer_of(inner)) else inner
        return ()


@functools.lru_cache(maxsize=1 << 16)
def _loose(part: str) -> str:
    """A list called `layers` or `blocks` holds the weights of the scopes `layer_0`, `layer_1` and so on."""
    if match := re.fullmatch(r"(.*?)s?[_.]?(\d{1,9})", part.lower()):
        return f"{'layer' if is_layer_word(match[1]) else match[1]}{match[2]}"
    return part.lower()
