"""The KV cache, and where a call's tokens stand in it.

Prompts are padded on the left, so all rows of a batch write the same slots in one slice update.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp


class LayerCache(NamedTuple):
    """Stored in the shape that the products read. With a reshape between update and product, XLA copies the cache.

    Under `scan_layers`, each array has the layers as a further, first axis.
    """

    keys: jax.Array  # [batch * groups, slots, head_dim]
    values: jax.Array
    key_scales: jax.Array | None = None  # [batch * groups, slots], if it is int8
    value_scales: jax.Array | None = None

    def quantized(self) -> "LayerCache":
        (keys, key_scales), (values, value_scales) = quantize(self.keys), quantize(self.values)
        return LayerCache(keys, values, key_scales, value_scales)

    def written(self, fresh: "LayerCache", slot: jax.Array, layer: jax.Array | None) -> "LayerCache":
        def write(cached: jax.Array, new: jax.Array) -> jax.Array:
            start: list[jax.Array | int] = [0, slot, *[0] * (new.ndim - 2)]
            if layer is not None:
                new, start = new[None], [layer, *start]
            return jax.lax.dynamic_update_slice(cached, new.astype(cached.dtype), start, allow_negative_indices=False)

        updated: LayerCache = jax.tree.map(write, self, fresh if self.key_scales is None else fresh.quantized())
        return updated


Cache = dict[str, LayerCache]


class Cursor(NamedTuple):
    slot: jax.Array | None  # of the call's first token; None for a whole prompt, which has nothing before it
    padding: jax.Array  # [batch]: the slots before each row's first real token

    @property
    def start(self) -> jax.Array:
        return jnp.int32(0) if self.slot is None else self.slot

    def positions(self, length: int) -> jax.Array:
        """[batch, length]"""
        return jnp.maximum(self.start + jnp.arange(length) - self.padding[:, None], 0)


def quantize(x: jax.Array) -> tuple[jax.Array, jax.Array]:
    """To int8, with a scale for each vector along the last axis."""
    x = x.astype(jnp.float32)
    scale = jnp.abs(x).max(-1) / 127
    return jnp.round(x / jnp.maximum(scale, 1e-30)[..., None]).astype(jnp.int8), scale
