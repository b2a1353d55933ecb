"""The result files of a profile."""

from collections.abc import Callable, Sequence

import msgspec

from decode_prof import record, sheets
from decode_prof.analysis.results import DeviceRow, LayerRow, OpRow, Profile, SpanRow, StepRow
from decode_prof.report import html

_SUMMARY = ("device_kind", "workload", "headline", "peaks", "phases", "checks", "findings")


def _csv(kind: type[msgspec.Struct], rows: Sequence[msgspec.Struct]) -> bytes:
    return sheets.write(kind.__struct_fields__, map(msgspec.structs.astuple, rows))


def _summary(profile: Profile) -> bytes:
    fields = {name: getattr(profile, name) for name in _SUMMARY}
    return record.encode({"format_version": record.FORMAT_VERSION, **fields})


OUTPUTS: dict[str, Callable[[Profile], bytes]] = {
    "ops.csv": lambda profile: _csv(OpRow, profile.ops),
    "layers.csv": lambda profile: _csv(LayerRow, profile.layers),
    "steps.csv": lambda profile: _csv(StepRow, profile.steps),
    "devices.csv": lambda profile: _csv(DeviceRow, profile.devices),
    "spans.csv": lambda profile: _csv(SpanRow, profile.spans),
    "summary.json": _summary,
    "report.html": html.render,
}
