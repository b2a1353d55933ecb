"""The names that several packages must agree on: of markers, scopes and platforms."""

import re
from collections.abc import Collection
from typing import Any, Final, Literal

Phase = Literal["prefill", "generate", "mixed", "other"]

# A step's marker is named after its phase.
PREFILL: Final = "prefill"
GENERATE: Final = "generate"
MIXED: Final = "mixed"
OTHER: Final = "other"
PHASES: Final[tuple[Phase, ...]] = (PREFILL, GENERATE, MIXED, OTHER)

# The markers inside a step's. They are also spans, of the category `STEP`.
FORWARD: Final = "forward"
LAUNCH: Final = "launch"
SAMPLE: Final = "sample"

# A marker's arguments.
STEP: Final = "step"
DETAILS: Final = ("batch", "tokens", "cache_length", "padded_batch", "padded_tokens", "experts")

# The number at the end of a scope's part, which tells repeated modules apart, and what stands for all such numbers.
NUMBER: Final = re.compile(r"(?<=[_.])\d{1,9}$")
ALL: Final = "*"
_SERIAL = re.compile(r"(\.\d+|\.clone|\.remat\d*){1,16}$")

# The words that people type for a switch.
BOOLEANS: Final = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}

# Rows for time that no scope owns.
UNATTRIBUTED: Final = "[unattributed]"
IDLE: Final = "[idle]"
IN_A_STEP: Final = "[in a step]"
NO_SPAN: Final = "[no span]"


def main_phase(phases: Collection[Phase]) -> Phase:
    """The one to show first."""
    return GENERATE if GENERATE in phases else next(iter(phases))


def platform(device: Any) -> str:
    """Of one of JAX's devices: cpu, tpu, cuda or rocm, as JAX names them when it lowers a program."""
    if device.platform != "gpu":
        return str(device.platform)
    return "cuda" if "cuda" in device.client.platform_version.lower() else "rocm"


def without_serial(op: str) -> str:
    """`fusion.12.clone` as `fusion`."""
    return _SERIAL.sub("", op) or op


def folded(scope: str) -> str:
    """`layer_3/mlp` as `layer_*/mlp`."""
    return "/".join(NUMBER.sub(ALL, part) for part in scope.split("/"))
