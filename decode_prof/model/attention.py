"""Causal self-attention over a KV cache."""

from typing import NamedTuple

import jax
import numpy as np
from flax import nnx

from decode_prof.model import kernels, rope
from decode_prof.model.cache import Cursor, LayerCache
from decode_prof.model.layers import Linear, Norm
from decode_prof.model.layout import Axis
from decode_prof.model.sight import Sight
from decode_prof.model.spec import Spec


class LayerKind(NamedTuple):
    """What differs between layers besides their weights. Under `scan_layers` these are traced values."""

    window: jax.Array | np.ndarray
    frequencies: jax.Array | np.ndarray
    layer: jax.Array | None = None  # its place in the stacked cache


class Attention(nnx.Module):
    def __init__(self, spec: Spec) -> None:
        model = spec.model
        self.spec = spec
        self.qkv = Linear(spec, spec.layout.qkv(), spec.width, bias=model.attention_bias)
        self.q_norm = Norm(spec, Axis(model.head_dim)) if model.use_qk_norm else None
        self.k_norm = Norm(spec, Axis(model.head_dim)) if model.use_qk_norm else None
        self.output = Linear(
            spec, spec.width, spec.layout.attended(), bias=model.attention_bias and spec.family.output_bias
        )

    def __call__(
        self, x: jax.Array, cache: LayerCache, cursor: Cursor, kind: LayerKind
    ) -> tuple[jax.Array, LayerCache]:
        spec, batch, groups = self.spec, len(cursor.padding), self.spec.layout.groups
        length, head_dim = len(x) // batch, spec.model.head_dim

        def by_group(part: jax.Array) -> jax.Array:
            """[batch, length, heads, head_dim] to [batch * groups, length * heads in a group, head_dim]"""
            part = part.astype(spec.dtype).reshape(batch, length, groups, -1)
            return part.swapaxes(1, 2).reshape(batch * groups, -1, head_dim)

        q, k, v = self._project(x, cursor, kind)
        with jax.named_scope("cache_update"):
            seen = fresh = LayerCache(by_group(k), by_group(v))
            cache = cache.written(fresh, cursor.start, kind.layer)
        with jax.named_scope("core"):
            if cursor.slot is not None or spec.kernel != "dot_product":
                seen = cache if kind.layer is None else jax.tree.map(lambda stacked: stacked[kind.layer], cache)
            sight = Sight(cursor.start, cursor.padding.repeat(groups), kind.window, spec.layout.group_size)
            mixed = kernels.attend(spec, by_group(q), seen, sight)
            mixed = mixed.reshape(batch, groups, length, -1).swapaxes(1, 2).reshape(len(x), -1)
        with jax.named_scope("output"):
            return self.output(mixed), cache

    def _project(self, x: jax.Array, cursor: Cursor, kind: LayerKind) -> tuple[jax.Array, jax.Array, jax.Array]:
        layout, batch = self.spec.layout, len(cursor.padding)
        with jax.named_scope("qkv"):
            qkv = self.qkv(x).reshape(batch, len(x) // batch, -1, self.spec.model.head_dim)
            q, k, v = jax.lax.split(qkv, (layout.groups * layout.group_size, layout.groups, layout.groups), axis=2)
        if self.q_norm is not None and self.k_norm is not None:
            with jax.named_scope("q_norm"):
                q = self.q_norm(q)
            with jax.named_scope("k_norm"):
                k = self.k_norm(k)
        if not self.spec.family.learned_positions:
            with jax.named_scope("rope"):
                q, k = (rope.rotate(part, cursor.positions(q.shape[1]), kind.frequencies) for part in (q, k))
        return q, k, v
