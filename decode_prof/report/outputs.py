"""The result files of a profile."""

from collections.abc import Callable

import msgspec

from decode_prof.analysis.results import DeviceRow, LayerRow, OpRow, Profile, SpanRow, StepRow
from decode_prof.record import FORMAT_VERSION
from decode_prof.report import html
from decode_prof.report.tables import to_csv

_SUMMARY = ("device_kind", "workload", "headline", "peaks", "phases", "checks", "findings")


def _summary(profile: Profile) -> bytes:
    fields = {name: getattr(profile, name) for name in _SUMMARY}
    return msgspec.json.format(msgspec.json.encode({"format_version": FORMAT_VERSION, **fields})) + b"\n"


OUTPUTS: dict[str, Callable[[Profile], bytes]] = {
    "ops.csv": lambda profile: to_csv(OpRow, profile.ops),
    "layers.csv": lambda profile: to_csv(LayerRow, profile.layers),
    "steps.csv": lambda profile: to_csv(StepRow, profile.steps),
    "devices.csv": lambda profile: to_csv(DeviceRow, profile.devices),
    "spans.csv": lambda profile: to_csv(SpanRow, profile.spans),
    "summary.json": _summary,
    "report.html": html.render,
}
