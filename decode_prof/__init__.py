"""Where each token's time goes in JAX LLM inference."""

import importlib
from typing import TYPE_CHECKING

from decode_prof.errors import CaptureError, CheckError, DecodeProfError, InputError
from decode_prof.version import __version__ as __version__

if TYPE_CHECKING:
    from decode_prof.commands.analyze import analyze
    from decode_prof.commands.calibrate import calibrate
    from decode_prof.commands.diff import diff
    from decode_prof.commands.job import run
    from decode_prof.commands.predict import predict
    from decode_prof.commands.profiler import Profiler
    from decode_prof.commands.sweep import sweep
    from decode_prof.model.annotate import annotate
    from decode_prof.spans import atrace_scope, instant, trace_perf, trace_scope

__all__ = [
    "CaptureError",
    "CheckError",
    "DecodeProfError",
    "InputError",
    "Profiler",
    "analyze",
    "annotate",
    "atrace_scope",
    "calibrate",
    "diff",
    "instant",
    "predict",
    "run",
    "sweep",
    "trace_perf",
    "trace_scope",
]

_LAZY = {
    "Profiler": "commands.profiler",
    "annotate": "model.annotate",
    "run": "commands.job",
    **{name: f"commands.{name}" for name in ("analyze", "calibrate", "diff", "predict", "sweep")},
    **dict.fromkeys(("atrace_scope", "instant", "trace_perf", "trace_scope"), "spans"),
}


def __getattr__(name: str) -> object:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"{__name__}.{_LAZY[name]}"), name)  # so the next use is direct
    return globals()[name]
