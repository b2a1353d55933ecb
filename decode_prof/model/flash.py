"""Attention as a Pallas kernel for TPU, which fetches only the blocks of the cache that its queries can see."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

from decode_prof.model.cache import LayerCache
from decode_prof.model.layers import soft_cap
from decode_prof.model.sight import MASKED, Sight, visible

_QUERY_BLOCK, _SLOT_BLOCK, _SUBLANES = 256, 512, 16


def flash(q: jax.Array, seen: LayerCache, sight: Sight, scale: float, cap: float, interpret: bool) -> jax.Array:
    groups, rows, head_dim = q.shape
    slots = seen.keys.shape[1]
    query_block, slot_block = min(-(-rows // _SUBLANES) * _SUBLANES, _QUERY_BLOCK), math.gcd(slots, _SLOT_BLOCK)
    q = jnp.pad(q, ((0, 0), (0, -rows % query_block), (0, 0)))

    def query_slot(row: Any, limits: Any) -> Any:
        return limits[0] + jax.lax.div(jnp.minimum(row, rows - 1), sight.group_size)

    def needed(group: Any, queries: Any, limits: Any, padding: Any) -> tuple[Any, Any]:
        """The first and the last block of slots that a block of queries can see."""
        last = query_slot((queries + 1) * query_block - 1, limits)
        first = jnp.clip(query_slot(queries * query_block, limits) - limits[1] + 1, padding[group], last)
        return jax.lax.div(first, slot_block), jax.lax.div(last, slot_block)

    def kernel(
        limits: Any, padding: Any, q: Any, keys: Any, values: Any, out: Any, top: Any, total: Any, sums: Any
    ) -> None:
        group, queries, block = (pl.program_id(axis) for axis in range(3))
        first, last = needed(group, queries, limits, padding)

        @pl.when(block == 0)
        def _() -> None:
            top[...], total[...], sums[...] = jnp.full_like(top, MASKED), jnp.zeros_like(total), jnp.zeros_like(sums)

        @pl.when((block >= first) & (block <= last))
        def _() -> None:
            scores = jax.lax.dot_general(
                q[...], keys[...], (((1,), (1,)), ((), ())), preferred_element_type=jnp.float32
            )
            row, slot = (jax.lax.broadcasted_iota(jnp.int32, scores.shape, axis) for axis in range(2))
            mask = visible(
                query_slot(queries * query_block + row, limits), block * slot_block + slot, padding[group], limits[1]
            )
            scores = jnp.where(mask, soft_cap(scores * scale, cap), MASKED)
            new_top = jnp.maximum(top[...], scores.max(1, keepdims=True))
            weights, decay = jnp.exp(scores - new_top), jnp.exp(top[...] - new_top)
            mixed = jnp.dot(weights.astype(values.dtype), values[...], preferred_element_type=jnp.float32)
            top[...], total[...] = new_top, decay * total[...] + weights.sum(1, keepdims=True)
            sums[...] = decay * sums[...] + mixed

        @pl.when(block == last)
        def _() -> None:
            out[...] = (sums[...] / total[...]).astype(out.dtype)

    # A block whose index does not change is not fetched again, so those out of sight cost no memory traffic.
    cached = pl.BlockSpec(
        (None, slot_block, head_dim), lambda g, i, j, *refs: (g, jnp.clip(j, *needed(g, i, *refs)), 0)
    )
    queried = pl.BlockSpec((None, query_block, head_dim), lambda g, i, j, *refs: (g, i, 0))
    grid = pltpu.PrefetchScalarGridSpec(
        num_scalar_prefetch=2,
        grid=(groups, q.shape[1] // query_block, slots // slot_block),
        in_specs=[queried, cached, cached],
        out_specs=queried,
        scratch_shapes=[pltpu.VMEM((query_block, width), jnp.float32) for width in (1, 1, head_dim)],
    )
    mixed: jax.Array = pl.pallas_call(
        kernel,
        jax.ShapeDtypeStruct(q.shape, q.dtype),
        grid_spec=grid,
        compiler_params=pltpu.CompilerParams(dimension_semantics=("parallel", "parallel", "arbitrary")),
        interpret=interpret,
        name="flash_attention",
    )(jnp.stack([sight.start, sight.window]).astype(jnp.int32), sight.padding, q, seen.keys, seen.values)
    return mixed[:, :rows]
