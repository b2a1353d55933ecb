"""The modules that hold weights. Each states its weights' shapes and is filled afterwards."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx

from decode_prof.config.schema import Architecture
from decode_prof.model.families import FAMILIES, Family
from decode_prof.model.products import product


@dataclass(frozen=True)
class Spec:
    """All that shapes the compiled program."""

    model: Architecture
    dtype: str
    weight_dtype: str
    platform: str

    @property
    def family(self) -> Family:
        return FAMILIES[self.model.decoder_block]

    def weight(self, *shape: int) -> nnx.Param[Any]:
        return nnx.Param(jax.ShapeDtypeStruct(shape, self.weight_dtype))


class Linear(nnx.Module):
    def __init__(self, spec: Spec, inputs: int, outputs: int, bias: bool = False) -> None:
        self.spec = spec
        self.kernel = spec.weight(outputs, inputs)
        self.bias = spec.weight(outputs) if bias else None

    def __call__(self, x: jax.Array) -> jax.Array:
        """[rows, inputs] to [rows, outputs], in float32."""
        y = product(x.astype(self.spec.dtype), self.kernel[...].astype(self.spec.dtype), self.spec.platform)
        return y if self.bias is None else y + self.bias[...]


class Norm(nnx.Module):
    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        self.scale = spec.weight(spec.model.base_emb_dim)
        self.bias = spec.weight(spec.model.base_emb_dim) if spec.family.layer_norm else None

    def __call__(self, x: jax.Array) -> jax.Array:
        x = x.astype(jnp.float32)
        if self.spec.family.layer_norm:
            x = x - x.mean(-1, keepdims=True)
        x = x * jax.lax.rsqrt(jnp.square(x).mean(-1, keepdims=True) + self.spec.model.normalization_layer_epsilon)
        x = x * self.scale[...]
        return jnp.astype(x if self.bias is None else x + self.bias[...], self.spec.dtype)


class Embed(nnx.Module):
    def __init__(self, spec: Spec) -> None:
        model = spec.model
        self.spec = spec
        self.tokens = spec.weight(model.vocab_size, model.base_emb_dim)
        learned = model.max_position_embeddings if spec.family.learned_positions else None
        self.positions = spec.weight(learned, model.base_emb_dim) if learned else None

    def __call__(self, tokens: jax.Array, positions: jax.Array) -> jax.Array:
        x: jax.Array = self.tokens[...].at[tokens].get(mode="promise_in_bounds")
        if self.positions is not None:
            x += self.positions[...].at[positions].get(mode="promise_in_bounds")
        return x.astype(self.spec.dtype)
