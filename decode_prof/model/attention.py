"""Causal self-attention over a KV cache.

Prompts are padded on the left, so all rows of a batch write the same slot of the cache in one slice update.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx

from decode_prof.model.layers import Linear, Spec


class LayerCache(NamedTuple):
    """Stored in the shape that the products read. With a reshape between update and product, XLA copies the cache."""

    keys: jax.Array  # [batch * kv_heads, slots, head_dim]
    values: jax.Array


class Cursor(NamedTuple):
    """Where the tokens of this call stand."""

    slot: jax.Array | None  # the cache slot of a generate step's token; None in prefill, which starts at slot 0
    padding: jax.Array  # [batch]: the slots before each row's first real token

    def slots(self, length: int) -> jax.Array:
        return jnp.arange(length) if self.slot is None else self.slot[None]

    def positions(self, length: int) -> jax.Array:
        """[batch, length]"""
        return jnp.maximum(self.slots(length) - self.padding[:, None], 0)

    def write(self, cached: jax.Array, fresh: jax.Array) -> jax.Array:
        slot = 0 if self.slot is None else self.slot
        return jax.lax.dynamic_update_slice_in_dim(cached, fresh, slot, 1, allow_negative_indices=False)


class Attention(nnx.Module):
    def __init__(self, spec: Spec) -> None:
        model = spec.model
        self.spec = spec
        heads = model.base_num_query_heads + 2 * model.base_num_kv_heads
        self.qkv = Linear(spec, model.base_emb_dim, heads * model.head_dim, spec.family.biases)
        self.output = Linear(spec, model.base_num_query_heads * model.head_dim, model.base_emb_dim, spec.family.biases)

    def __call__(self, x: jax.Array, cache: LayerCache, cursor: Cursor) -> tuple[jax.Array, LayerCache]:
        model, batch = self.spec.model, len(cursor.padding)
        length = len(x) // batch
        with jax.named_scope("qkv"):
            qkv = self.qkv(x).reshape(batch, length, -1, model.head_dim).swapaxes(1, 2)
            q, k, v = jax.lax.split(qkv, (model.base_num_query_heads, *[model.base_num_kv_heads] * 2), axis=1)
        if not self.spec.family.learned_positions:
            with jax.named_scope("rope"):
                q, k = (_rotate(part, cursor.positions(length), model.rope_max_timescale) for part in (q, k))
        with jax.named_scope("cache_update"):
            fresh = LayerCache(*(part.astype(self.spec.dtype).reshape(-1, length, model.head_dim) for part in (k, v)))
            cache = jax.tree.map(cursor.write, cache, fresh)
        with jax.named_scope("core"):
            mixed = _attend(q.astype(self.spec.dtype), fresh if cursor.slot is None else cache, cursor)
        with jax.named_scope("output"):
            return self.output(mixed.swapaxes(1, 2).reshape(len(x), -1)), cache


def _rotate(x: jax.Array, positions: jax.Array, timescale: float | None) -> jax.Array:
    half = x.shape[-1] // 2
    angles = positions[:, None, :, None] / jnp.float32(timescale) ** (jnp.arange(half) / half)
    sin, cos, first, second = jnp.sin(angles), jnp.cos(angles), x[..., :half], x[..., half:]
    return jnp.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)


def _attend(q: jax.Array, seen: LayerCache, cursor: Cursor) -> jax.Array:
    """`q` and the result are [batch, heads, length, head_dim]."""
    batch, heads, length, head_dim = q.shape
    groups, slots, _ = seen.keys.shape
    scores = jnp.einsum("gqd,gsd->gqs", q.reshape(groups, -1, head_dim), seen.keys, preferred_element_type=jnp.float32)
    slot = jnp.arange(slots)
    visible = (slot <= cursor.slots(length)[:, None]) & (slot >= cursor.padding[:, None, None])
    # A finite mask, since a padding token sees nothing and must not make NaNs.
    scores = jnp.where(visible[:, None], scores.reshape(batch, heads, length, slots) * head_dim**-0.5, -1e30)
    weights = jax.nn.softmax(scores).astype(q.dtype).reshape(groups, -1, slots)
    return jnp.einsum("gqs,gsd->gqd", weights, seen.values, preferred_element_type=jnp.float32).reshape(q.shape)
