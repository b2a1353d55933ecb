"""Scopes from JAX's name stacks, and from the paths of a program's arguments."""

import functools
import re
from collections.abc import Iterable

Scope = tuple[str, ...]

_CALL = re.compile(r"(p?jit|pmap|xla_pmap|xla_computation)\([^()]*(\([^()]*\)[^()]*)*\)")
_TRANSFORM = re.compile(r"\b(jvp|transpose|vmap|remat)\(([^()]*)\)")
_CONTROL = re.compile(r"\b(while/(body(_pred)?|cond)|(cond|switch)/branch_\d+_fun)(?=/)")
_WRAPPER = re.compile(
    r"|.*->.*|closed_call|core_call|checkpoint|rematted_computation|shard_map|shmap_body|custom_\w+_call"
)
_KEY = re.compile(r"\['([^']*)'\]|\[(\d+)\]|\.(\w+)")
_ARGUMENT = re.compile(rf"\w+({_KEY.pattern})+")


def is_argument(name_stack: str) -> bool:
    return _ARGUMENT.fullmatch(name_stack) is not None


@functools.lru_cache(maxsize=1 << 16)
def of_name_stack(name_stack: str) -> Scope:
    """`jit(f)/layer_0/while/body/mlp/dot_general` is in `layer_0/mlp`. Of several stacks, the first counts."""
    text = _CALL.sub("", re.sub(r"\[.*\]$", "", name_stack.partition(";")[0]))
    changed = 1
    while changed:
        text, changed = _TRANSFORM.subn(r"\2", text)
    return tuple(part for part in _CONTROL.sub("", text).split("/")[:-1] if not _WRAPPER.fullmatch(part))


def of_argument(path: str) -> Scope:
    """`params['layers'][0]['mlp']['kernel']` belongs to the module `layers_0/mlp`."""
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
            for start in range(len(scope)):
                self._by_tail.setdefault(_loose(scope[start:]), scope)

    def __bool__(self) -> bool:
        return bool(self._by_tail)

    def align(self, path: Scope) -> Scope:
        for length in range(len(path), 0, -1):
            if known := self._by_tail.get(_loose(path[:length])):
                return known + path[length:]
        return path


def _loose(scope: Scope) -> Scope:
    """A list called `layers` holds the weights of the scopes `layer_0`, `layer_1` and so on."""
    return tuple(re.sub(r"s?[_.]?(\d+)$", r"\1", part.lower()) for part in scope)
