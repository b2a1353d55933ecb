"""Rows between the measured ones, for Vidur's forests, which give the nearest row's time and do not interpolate."""

import itertools

from decode_prof.model.spec import Spec
from decode_prof.timings import ops
from decode_prof.timings.footprint import ITEM_BYTES
from decode_prof.timings.ops import Call
from decode_prof.timings.tables import Tables
from decode_prof.timings.vidur.columns import (
    ATTENTION,
    MLP,
    MLP_OPS,
    SHARDS,
    shape,
)
from decode_prof.timings.vidur.write import BLOCK_SIZE, Row

_PREFIX = "dense_"
_TOKEN_RATIO, _ATTENTION_RATIO = 1.03, 1.12  # from one size to the next


def rows(tables: Tables, spec: Spec) -> dict[str, list[Row]]:
    """By file, with only the columns that Vidur reads."""
    files: dict[str, list[Row]] = {MLP: [], ATTENTION: _attention(tables, spec), f"{ops.ALL_REDUCE}.csv": []}
    sizes, width = {key: str(value) for key, value in shape(spec.model, MLP).items()}, spec.model.base_emb_dim
    for tokens in _ladder(max(tokens for _, tokens, _ in tables.by_tokens[ops.EMBED]), _TOKEN_RATIO):
        call = call_of(tables, tokens)
        times: Row = {_column(name): _ms(tables, op, call) for name, op in MLP_OPS.items()}
        files[MLP].append({**times, _column("add"): 0, **sizes, "num_tokens": tokens, SHARDS[0]: spec.shards})
        if reduced := tables.of(ops.ALL_REDUCE, call, tokens * width * ITEM_BYTES[spec.dtype]):
            where = {"num_workers": spec.shards, "devices_per_node": spec.shards, "collective": ops.ALL_REDUCE}
            size = 2 * tokens * width  # Vidur takes every value for 2 bytes
            files[f"{ops.ALL_REDUCE}.csv"].append({_column(ops.ALL_REDUCE): reduced.ms, "size": size, **where})
    return {_PREFIX + file: each for file, each in files.items()}


def call_of(tables: Tables, tokens: int) -> Call:
    """Vidur knows a step only by its tokens. They count as several sequences, as far as those were measured."""
    together = tables.of(ops.EMBED, call := Call(tokens, 1, 1), 0)
    return Call(1, tokens) if together and together.extrapolated else call


def _attention(tables: Tables, spec: Spec) -> list[Row]:
    batch, length, context = (
        _ladder(max(getattr(call, size) for call, _ in tables.attention), _ATTENTION_RATIO)
        for size in ("batch", "length", "context")
    )
    context = [size for size in context if size >= min(16, context[-1] // 2)]
    calls = [Call(n, 1, cached) for n, cached in itertools.product(batch, context) if n <= 512]
    calls += [Call(1, n, cached) for n, cached in itertools.product(length[1:], [0, *context]) if n >= length[-1] / 256]
    return [
        {
            _column("attn_kv_cache_save"): _ms(tables, ops.CACHE_UPDATE, call),
            _column("attn_prefill"): _ms(tables, ops.CORE, call) if call.length > 1 else None,
            _column("attn_decode"): None if call.length > 1 else _ms(tables, ops.CORE, call),
            **shape(spec.model, ATTENTION),
            "block_size": BLOCK_SIZE,
            SHARDS[0]: spec.shards,
            "batch_size": call.batch,
            "prefill_chunk_size": call.length * (call.length > 1),
            "kv_cache_size": call.cached,
        }
        for call in calls
    ]


def _ladder(most: int, ratio: float) -> list[int]:
    sizes = [1]
    while sizes[-1] < most:
        sizes.append(min(max(round(sizes[-1] * ratio), sizes[-1] + 1), most))
    return sizes


def _column(op: str) -> str:
    return f"time_stats.{op}.median"


def _ms(tables: Tables, op: str, call: Call) -> float | None:
    found = tables.of(op, call, 0)
    return found.ms if found else None
