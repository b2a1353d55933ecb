"""Gives each submodule of any Flax NNX model a scope."""

import functools
import inspect
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeVar

import jax
from flax import nnx

_Module = TypeVar("_Module", bound=nnx.Module)
_SCOPE = "_decode_prof_scope"
_inside: ContextVar[tuple[str, ...]] = ContextVar("decode_prof scope", default=())


def annotate(module: _Module) -> _Module:
    """Changes the module in place, and returns it. Call it before the model is split or compiled.

    `model.layers[3].mlp` gets the scope `layers_3/mlp`. Its weights, its numbers and its compiled code stay the same.
    """
    if not isinstance(module, nnx.Module):
        raise TypeError(f"annotate takes a flax.nnx.Module, not {type(module).__name__}. Linen names its own modules.")
    for path, each in list(nnx.iter_modules(module)):
        if path and _methods(type(each)):
            # A class and a static attribute both survive nnx.split and nnx.merge, as a patched method would not.
            object.__setattr__(each, "__class__", _scoped_class(type(each)))
            setattr(each, _SCOPE, _scope(path))
    return module


def _scope(path: tuple[Any, ...]) -> str:
    return "".join(f"_{key}" if str(key).isdigit() else f"/{key}" for key in path).lstrip("/_")


def _methods(cls: type) -> dict[str, Callable[..., Any]]:
    """The ways into a module: its call, and the public methods that it adds to NNX's."""
    found: dict[str, Callable[..., Any]] = {}
    for name in dir(cls):
        method = inspect.getattr_static(cls, name)
        if not inspect.isfunction(method) or (hasattr(nnx.Module, name) and name != "__call__"):
            continue
        if name == "__call__" or not (name.startswith("_") or method.__module__.startswith("flax.nnx.helpers")):
            found[name] = method
    return found


@functools.cache
def _scoped_class(cls: type) -> type:
    if "_decode_prof_base" in vars(cls):
        return cls
    members = {name: _in_scope(method) for name, method in _methods(cls).items()}
    members |= {"_decode_prof_base": cls, "__module__": cls.__module__, "__reduce_ex__": _reduce}  # type: ignore[dict-item]
    return type(cls)(cls.__name__, (cls,), members)


def _reduce(module: Any, protocol: int) -> tuple[Any, ...]:
    """Pickle finds classes by name, and this one's name is its base's."""
    return _blank, (module._decode_prof_base,), *object.__reduce_ex__(module, max(protocol, 2))[2:]


def _blank(base: type) -> object:
    return object.__new__(_scoped_class(base))


def _in_scope(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def scoped(self: Any, *arguments: Any, **keywords: Any) -> Any:
        path, outer = tuple(getattr(self, _SCOPE, "").split("/")), _inside.get()
        shared = next((depth for depth, (a, b) in enumerate(zip(path, outer, strict=False)) if a != b), len(outer))
        if not (added := "/".join(path[shared:])):
            return method(self, *arguments, **keywords)
        token = _inside.set(path)
        try:
            with jax.named_scope(added):
                return method(self, *arguments, **keywords)
        finally:
            _inside.reset(token)

    return scoped
