"""The modules that hold weights. They run inside `shard_map`, and so see one shard's part of them."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx

from decode_prof.model import products
from decode_prof.model.layout import TENSOR, Axis
from decode_prof.model.spec import Spec, Weight


def _param(spec: Spec, *axes: Axis, fill: float | None = None) -> nnx.Param[Any]:
    return nnx.Param(Weight(axes, spec.weight_dtype, fill))


class Linear(nnx.Module):
    """The axes are (outputs, inputs), after the experts if there are any."""

    def __init__(self, spec: Spec, *axes: Axis, bias: bool = False, may_quantize: bool = True) -> None:
        quantized = spec.int8_weights and may_quantize
        dtype = "int8" if quantized else spec.weight_dtype
        self.spec = spec
        self.partial = axes[-1].take is not None  # each shard has some of the inputs, and so a part of the sum
        self.streamed = products.streams(spec, dtype, sliced=len(axes) > 2 or spec.scan)
        self.kernel: nnx.Param[Any] = nnx.Param(Weight(axes, dtype, streamed=self.streamed))
        self.scale: nnx.Param[Any] | None = nnx.Param(Weight(axes[:-1], "float32")) if quantized else None
        self.bias = _param(spec, axes[-2], fill=0) if bias else None

    def __call__(self, x: jax.Array) -> jax.Array:
        """[rows, inputs] to [rows, outputs], in float32."""
        return self.complete(self.multiply(x))

    def multiply(self, x: jax.Array, expert: jax.Array | None = None) -> jax.Array:
        def chosen(array: jax.Array) -> jax.Array:
            return array if expert is None else jax.lax.dynamic_index_in_dim(array, expert, keepdims=False)

        inputs_axis = -2 if self.streamed else -1
        y = products.product(x.astype(self.spec.dtype), chosen(self.kernel[...]), self.spec.platform, inputs_axis)
        return y if self.scale is None else y * chosen(self.scale[...])

    def complete(self, y: jax.Array) -> jax.Array:
        if self.partial:
            y = jax.lax.psum(y.astype(self.spec.dtype), TENSOR).astype(jnp.float32)
        return y if self.bias is None else y + self.bias[...]


class Norm(nnx.Module):
    def __init__(self, spec: Spec, width: Axis) -> None:
        self.spec = spec
        self.gain = _param(spec, width, fill=1 - spec.family.gain_offset)
        self.bias = _param(spec, width, fill=0) if spec.family.layer_norm else None

    def __call__(self, x: jax.Array) -> jax.Array:
        x = x.astype(jnp.float32)
        if self.spec.family.layer_norm:
            x = x - x.mean(-1, keepdims=True)
        x = x * jax.lax.rsqrt(jnp.square(x).mean(-1, keepdims=True) + self.spec.model.normalization_layer_epsilon)
        x = x * (self.gain[...].astype(jnp.float32) + self.spec.family.gain_offset)
        return jnp.astype(x if self.bias is None else x + self.bias[...], self.spec.dtype)


class Embed(Linear):
    """Holds its table as the head does, so that the two can be one array."""

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec, spec.layout.split(spec.model.vocab_size), spec.width, may_quantize=False)
        learned = spec.model.max_position_embeddings if spec.family.learned_positions else None
        self.positions = _param(spec, Axis(learned), spec.width) if learned else None

    def look_up(self, tokens: jax.Array, positions: jax.Array) -> jax.Array:
        table, sharded = self.kernel[...], self.spec.shards > 1
        size = table.shape[self.streamed]
        rows = tokens - jax.lax.axis_index(TENSOR) * size if sharded else tokens
        x = products.widened(jnp.take(table, rows, axis=int(self.streamed), mode="clip"))
        x = x.T if self.streamed else x
        if sharded:
            x = jax.lax.psum(jnp.where(((rows >= 0) & (rows < size))[:, None], x, 0), TENSOR)
        if self.spec.family.scaled_embedding:
            x *= self.spec.model.base_emb_dim**0.5
        if self.positions is not None:
            x += jnp.take(self.positions[...], positions, axis=0, mode="clip")
        return x.astype(self.spec.dtype)


def soft_cap(x: jax.Array, cap: float) -> jax.Array:
    return cap * jnp.tanh(x / cap) if cap else x
