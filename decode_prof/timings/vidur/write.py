"""Measurements as rows, and rows as files."""

import statistics
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from decode_prof import names, sheets
from decode_prof.model.spec import Spec
from decode_prof.sheets import Sheet
from decode_prof.timings import grid, ops
from decode_prof.timings.footprint import Footprint
from decode_prof.timings.ops import Call, Samples
from decode_prof.timings.vidur.columns import (
    ATTENTION,
    BATCHED_ATTENTION,
    HEAD,
    MLP,
    MLP_OPS,
    SHARDS,
    devices_of,
    is_time,
    opened,
    shape,
)

Row = dict[str, object]
_FIGURES: dict[str, Callable[[Sequence[float]], float]] = {
    "min": min, "max": max, "mean": statistics.fmean, "median": statistics.median, "std": statistics.pstdev
}  # fmt: skip
BLOCK_SIZE = 16  # our cache has no blocks, but Vidur takes only the rows that match its scheduler's


def _stats(op: str, times_ms: Sequence[float] | None) -> Row:
    return {f"time_stats.{op}.{name}": figure(times_ms) if times_ms else None for name, figure in _FIGURES.items()}


def compute_rows(spec: Spec, measured: Mapping[Call, Samples]) -> dict[str, list[Row]]:
    """By file. Residual additions are fused into the projections before them, so `add` is 0, as are the reshapes."""
    files: dict[str, list[Row]] = {MLP: [], ATTENTION: [], BATCHED_ATTENTION: [], HEAD: []}
    shards, longest = {SHARDS[0]: spec.shards}, max(call.context for call in measured)
    sizes = {key: str(value) for key, value in shape(spec.model, MLP).items()}
    for call in sorted(grid.undisturbed(measured), key=lambda call: (call.tokens, call)):
        times = _joined(*(_stats(name, measured[call][op]) for name, op in MLP_OPS.items()), _stats("add", [0]))
        halves = [ms / 2 for ms in measured[call][ops.ALL_REDUCE] if spec.shards > 1]  # a layer has two
        own = {"num_sequences": call.batch} | _stats(ops.ALL_REDUCE, halves)
        if not grid.is_crowded(call, measured):
            files[MLP].append(times | sizes | {"num_tokens": call.tokens} | shards | own)
        if call.phase == names.GENERATE:
            times = _joined(*(_stats(op, measured[call][op]) for op in ops.HEAD))
            files[HEAD].append(times | shape(spec.model, HEAD) | {"batch_size": call.batch} | shards)
    for call in sorted(measured, key=lambda call: (call.tokens, call)):
        batched = call.phase == names.PREFILL and call.batch > 1
        files[BATCHED_ATTENTION if batched else ATTENTION].append(_attention_row(spec, call, measured[call], longest))
    return files


def _attention_row(spec: Spec, call: Call, samples: Samples, longest: int) -> Row:
    prefill = call.phase == names.PREFILL
    return _joined(
        _stats("attn_input_reshape", [0]),
        _stats("attn_kv_cache_save", samples[ops.CACHE_UPDATE]),
        _stats("attn_prefill", samples[ops.CORE] if prefill else None),
        _stats("attn_decode", None if prefill else samples[ops.CORE]),
        _stats("attn_output_reshape", [0]),
        shape(spec.model, ATTENTION),
        {"block_size": BLOCK_SIZE, SHARDS[0]: spec.shards, "max_model_len": longest, "batch_size": call.batch},
        {"prefill_chunk_size": call.length * prefill, "kv_cache_size": call.cached, "is_prefill": str(prefill)},
        {"attention_backend": spec.kernel},
    )


def overhead_rows(whole: Spec, model: str, measured: Mapping[Call, Samples]) -> list[Row]:
    """Vidur's sampler holds the head. The batch never changes, so there is no scheduling."""
    rows: list[Row] = []
    decoding = sorted(call for call in grid.undisturbed(measured) if call.phase == names.GENERATE)
    for batch in sorted({call.batch for call in decoding}):
        samples = measured[next(call for call in decoding if call.batch == batch)]
        medians = {op: statistics.median(samples[op]) for op in (ops.EMBED, *ops.OF_A_LAYER)}
        parts = {
            "schedule": [0.0],
            "sampler_e2e": [sum(step) for step in zip(*(samples[op] for op in ops.HEAD), strict=True)],
            "prepare_inputs_e2e": [ms for call in decoding if call.batch == batch for ms in measured[call][ops.HOST]],
            "model_execution_e2e": [Footprint(whole).over_layers(medians)],
            "process_model_outputs": [0.0],
        }
        times = ({f"{x}_mean": statistics.fmean(ms), f"{x}_median": statistics.median(ms)} for x, ms in parts.items())
        sizes = {"model_name": model, "batch_size": batch, SHARDS[1]: whole.shards, "ray_comm_time_mean": 0}
        rows.append(_joined(*times, sizes))
    return rows


def network_row(collective: str, devices: int, size: int, on_host: int, times_ms: Sequence[float]) -> Row:
    where = {"rank": 0, "num_workers": devices, "size": size, "collective": collective, "devices_per_node": devices}
    return {"": None} | _stats(collective, times_ms) | where | {"max_devices_per_node": on_host}


def _joined(*parts: Mapping[str, object]) -> Row:
    return {name: value for part in parts for name, value in part.items()}


def degrees(path: Path) -> set[int]:
    """The numbers of devices for which a file has rows."""
    return set(devices_of(opened(path))) if path.exists() else set()


def merged(path: Path, rows: Sequence[Row]) -> bytes:
    """The file with these rows in place of those for the same numbers of devices."""
    header, kept = list(rows[0]), []
    if path.exists():
        sheet, fresh = opened(path), {row[name] for row in rows for name in SHARDS if name in row}
        columns = [_old_column(sheet, name) for name in header]
        kept = [row for row, n in zip(zip(*columns, strict=True), devices_of(sheet), strict=True) if n not in fresh]
    table = [*kept, *(tuple(row.values()) for row in rows)]
    return sheets.write(header, table if header[0] else ((number, *row[1:]) for number, row in enumerate(table)))


def _old_column(sheet: Sheet, name: str) -> Sequence[object]:
    if not name or name not in sheet.header:
        return [None] * len(sheet)
    return sheet.amounts(name) if is_time(name) else sheet.texts(name)
