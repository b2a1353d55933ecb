"""The results of a comparison. A is before and B is after; a positive change is a slowdown."""

from typing import Literal

from msgspec import Struct

from decode_prof.names import Phase

Verdict = Literal["faster", "slower", "within noise"]


class Cause(Struct, frozen=True):
    """Times are for one step. `change_us` is from A to B over the common ratio."""

    name: str
    before_us: float | None
    after_us: float | None
    change_us: float
    status: Literal["", "appeared", "gone"] = ""
    # These have no noise:
    calls_change: float | None = None
    flops_change: float | None = None
    bytes_change: float | None = None


class PhaseChange(Struct, frozen=True):
    verdict: Verdict
    change_percent: float  # less what the machine explains
    low_percent: float
    high_percent: float
    detectable_percent: float  # the smallest change that could have been seen if it slowed everything alike
    detectable_local_percent: float | None  # and if it came from new ops
    before_us: float  # the median of all steps
    after_us: float
    measured_percent: float
    steps: tuple[int, int]
    common_ratio: float  # by which all of B's ops were slower
    per_token_percent: float | None  # if the steps take in different numbers of tokens
    tokens: tuple[float | None, float | None]
    # Each list adds up to after_us - before_us.
    layers: list[Cause]
    modules: list[Cause]
    categories: list[Cause]
    ops: list[Cause]


class Difference(Struct, frozen=True):
    key: str
    before: str
    after: str


class Comparison(Struct, frozen=True):
    before: list[str]  # the runs
    after: list[str]
    phases: dict[Phase, PhaseChange]
    differences: list[Difference]
    notes: list[str]

    def failures(self, above_percent: float) -> list[Phase]:
        """The phases that are slower by more than both the threshold and the noise."""
        return [
            phase
            for phase, change in self.phases.items()
            if change.verdict == "slower" and change.change_percent > above_percent
        ]
