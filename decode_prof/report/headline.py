"""The headline in words, for the terminal and the report alike."""

from collections.abc import Mapping

from decode_prof.analysis.results import PhaseSummary, Profile
from decode_prof.units import amount, duration


def title(profile: Profile) -> str:
    count = profile.device_count
    device = f"{count} x {profile.device_kind}" if count > 1 else profile.device_kind
    work = profile.workload
    if work is None:
        return f"Trace of {device}" if device else "Spans of the host"
    details = [f"{work.parameters / 1e6:,.0f}M {'random ' * work.random_weights}parameters", work.dtype]
    stored = "int8" if work.int8_weights else work.weight_dtype
    details += [f"{stored} weights"] * (stored != work.dtype) + ["int8 cache"] * work.int8_cache
    details += [f"mesh {work.data_parallelism} data x {work.tensor_parallelism} tensor"] * (count > 1)
    details += [f"batch {step.batch}" for step in profile.steps[:1]]
    details += [f"{key}={value}" for key, value in work.changed.items()]
    return f"{work.model} on {device}: {', '.join(details)}"


def utilisation(summary: PhaseSummary) -> str:
    return f"{summary.bandwidth_percent or 0:.0f}% of peak bandwidth, {summary.flops_percent or 0:.0f}% of peak FLOP/s"


def memory(profile: Profile) -> str:
    sizes = {"weights": profile.headline.weight_bytes, "cache": profile.headline.cache_bytes}
    return ", ".join(f"{amount(size, 'B')} of {name}" for name, size in sizes.items() if size)


def floor(summary: PhaseSummary) -> str:
    return f"{duration(summary.floor_us)}, bound by {summary.bound}" if summary.floor_us else ""


def shares(percents: Mapping[str, float]) -> str:
    return ", ".join(f"{name} {percent:.0f}%" for name, percent in list(percents.items())[:6] if percent >= 0.5)


def evidence(summary: PhaseSummary) -> str:
    """How much of the step's time rests on each kind of attribution."""
    parts = [shares(summary.attributed_by_percent)]
    if by := shares(summary.layer_by_percent):
        parts.append(f"layers told apart by {by}")
    if (summary.shared_percent or 0) >= 0.5:
        parts.append(f"{summary.shared_percent:.0f}% is fusions that were shared out")
    return "; ".join(parts)
