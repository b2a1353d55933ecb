"""The names of markers and scopes, which the running half writes and the reading half looks for."""

from typing import Final, Literal

Phase = Literal["prefill", "generate", "mixed", "other"]

# A step's marker is named after its phase.
PREFILL: Final = "prefill"
GENERATE: Final = "generate"
MIXED: Final = "mixed"
OTHER: Final = "other"
PHASES: Final[tuple[Phase, ...]] = (PREFILL, GENERATE, MIXED, OTHER)

# A marker's arguments.
STEP: Final = "step"
BATCH: Final = "batch"
TOKENS: Final = "tokens"
CACHE_LENGTH: Final = "cache_length"

# Rows for time that no scope owns.
UNATTRIBUTED: Final = "[unattributed]"
IDLE: Final = "[idle]"
