"""Where each token's time goes in JAX LLM inference."""

import importlib
from typing import TYPE_CHECKING

from decode_prof.errors import CaptureError, CheckError, DecodeProfError, InputError

if TYPE_CHECKING:
    from decode_prof.commands.analyze import analyze
    from decode_prof.commands.job import run

__all__ = ["CaptureError", "CheckError", "DecodeProfError", "InputError", "analyze", "run"]

_LAZY = {"analyze": "decode_prof.commands.analyze", "run": "decode_prof.commands.job"}


def __getattr__(name: str) -> object:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_LAZY[name]), name)
