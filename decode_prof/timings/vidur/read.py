"""Files as tables, whoever wrote them."""

from collections.abc import Iterable
from pathlib import Path

from decode_prof.config.schema import Architecture
from decode_prof.errors import InputError
from decode_prof.sheets import Sheet
from decode_prof.timings import ops
from decode_prof.timings.ops import Call
from decode_prof.timings.tables import Tables
from decode_prof.timings.vidur.columns import (
    ATTENTION,
    BATCHED_ATTENTION,
    HEAD,
    MLP,
    MLP_OPS,
    OVERHEADS,
    devices_of,
    is_time,
    opened,
    shape,
)

_OPTIONAL = ("emb", "input_layernorm", "post_attention_layernorm", "add", "attn_kv_cache_save")  # as Vidur has it
_HOST_PARTS = ("schedule_median", "prepare_inputs_e2e_median", "process_model_outputs_median", "ray_comm_time_mean")
_PADDED_VOCABULARY = 1.05  # Vidur gives Llama 2 a vocabulary of 32768


class OtherModelError(InputError):
    """A table whose sizes are not the model's."""


def found(folder: Path, file: str) -> Path | None:
    """Vidur's later datasets are compressed."""
    return next((path for path in (folder / file, folder / f"{file}.xz") if path.is_file()), None)


def check_shape(path: Path, model: Architecture) -> Sheet:
    sheet = opened(path)
    for name, wanted in shape(model, path.name.removesuffix(".xz")).items():
        most = wanted * _PADDED_VOCABULARY if name == "vocab_size" else wanted
        for index, value in enumerate(sheet.flags(name) if isinstance(wanted, bool) else sheet.whole(name)):
            if not wanted <= value <= most:
                problem = f"{name} is {value}, and this model's is {wanted}, so the table is for another model."
                raise OtherModelError(*sheet.fault(index, f"{problem} Move it, or calibrate this one.").args)
    return sheet


def tables(folder: Path, overheads: Path, network: Path | None, model: Architecture, shards: int) -> Tables:
    tables = Tables()
    for file, add in ((MLP, _mlp), (ATTENTION, _attention), (BATCHED_ATTENTION, _attention), (HEAD, _head)):
        if path := found(folder, file):
            add(tables, _Rows(check_shape(path, model), shards))
    if path := found(overheads, OVERHEADS):
        rows = _Rows(opened(path), shards)
        totals = map(sum, zip(*map(rows.times, _HOST_PARTS), strict=True))
        tables.by_batch[ops.HOST] = list(zip(rows.whole("batch_size"), totals, strict=True))
    if network and shards > 1 and (path := found(network, f"{ops.ALL_REDUCE}.csv")):
        rows = _Rows(opened(path), shards)
        nearest = max(per_node := rows.whole("devices_per_node"), default=0)  # on as few hosts as was measured
        columns = per_node, rows.whole("size"), rows.medians(ops.ALL_REDUCE)
        tables.all_reduce.extend((size, ms) for count, size, ms in zip(*columns, strict=True) if count == nearest)
    return tables


class _Rows:
    """Those of a sheet that are for one number of devices."""

    def __init__(self, sheet: Sheet, shards: int, among: Iterable[int] | None = None) -> None:
        self.sheet, self.shards = sheet, shards
        if among is None:
            among = (index for index, count in enumerate(devices_of(sheet)) if count == shards)
            for name in filter(is_time, sheet.header) if sheet.has_minus else ():
                sheet.amounts(name)  # which refuses a negative time, even in a column that is not used
        self.indices = list(among)

    def whole(self, name: str, least: int = 1) -> list[int]:
        column = self.sheet.whole(name, least)
        return [column[index] for index in self.indices]

    def medians(self, op: str) -> list[float]:
        return self.times(f"time_stats.{op}.median", op in _OPTIONAL)

    def times(self, name: str, optional: bool = False) -> list[float]:
        if optional and not any(each.startswith(name.removesuffix("median")) for each in self.sheet.header):
            return [0] * len(self.indices)
        column = self.sheet.amounts(name)
        for index in () if optional else self.indices:
            if column[index] is None:
                raise self.sheet.fault(index, f"{name} is empty.")
        return [column[index] or 0 for index in self.indices]


def _mlp(tables: Tables, rows: _Rows) -> None:
    tokens = rows.whole("num_tokens")
    sequences = rows.whole("num_sequences") if "num_sequences" in rows.sheet.header else [None] * len(tokens)
    in_step = rows.shards > 1 and f"time_stats.{ops.ALL_REDUCE}.median" in rows.sheet.header
    for name, op in (MLP_OPS | ({ops.ALL_REDUCE: ops.ALL_REDUCE} if in_step else {})).items():
        times = rows.medians(name)
        if op == "mlp/down":
            times = list(map(sum, zip(times, rows.medians("add"), strict=True)))
        tables.by_tokens[op] = list(zip(sequences, tokens, times, strict=True))


def _attention(tables: Tables, rows: _Rows) -> None:
    sizes = rows.whole("batch_size"), rows.whole("prefill_chunk_size", 0), rows.whole("kv_cache_size", 0)
    calls = {
        index: Call(batch, chunk or 1, cached if chunk else cached or 1)
        for index, batch, chunk, cached in zip(rows.indices, *sizes, strict=True)
    }
    saves = zip(calls.values(), rows.medians("attn_kv_cache_save"), strict=True)
    tables.by_tokens.setdefault(ops.CACHE_UPDATE, []).extend((None, call.tokens, ms) for call, ms in saves)
    for op, prefill in (("attn_prefill", True), ("attn_decode", False)):
        mine = [index for index, chunk in zip(rows.indices, sizes[1], strict=True) if bool(chunk) == prefill]
        times = _Rows(rows.sheet, rows.shards, mine).medians(op) if mine else []
        tables.attention.extend(zip((calls[index] for index in mine), times, strict=True))


def _head(tables: Tables, rows: _Rows) -> None:
    for op in ops.HEAD:
        tables.by_batch[op] = list(zip(rows.whole("batch_size"), rows.medians(op), strict=True))
