"""The decoder. A module's attribute path is also its scope, so an op that lost its name is found by its weights."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from flax import nnx

from decode_prof.model.attention import Attention, Cursor, LayerCache
from decode_prof.model.layers import Embed, Linear, Norm, Spec

Cache = dict[str, LayerCache]

_ACTIVATIONS: dict[str, Callable[[jax.Array], jax.Array]] = {
    "silu": jax.nn.silu,
    "gelu": jax.nn.gelu,
    "gelu_exact": functools.partial(jax.nn.gelu, approximate=False),
    "relu": jax.nn.relu,
    "linear": lambda x: x,
}


class Mlp(nnx.Module):
    def __init__(self, spec: Spec) -> None:
        model = spec.model
        self.activations = model.mlp_activations
        self.up = Linear(spec, model.base_emb_dim, len(self.activations) * model.base_mlp_dim, spec.family.biases)
        self.down = Linear(spec, model.base_mlp_dim, model.base_emb_dim, spec.family.biases)

    def __call__(self, x: jax.Array) -> jax.Array:
        with jax.named_scope("up"):
            x = self.up(x)
        with jax.named_scope("activation"):
            parts = zip(self.activations, jnp.split(x, len(self.activations), axis=-1), strict=True)
            x = functools.reduce(jnp.multiply, (_ACTIVATIONS[name](part) for name, part in parts))
        with jax.named_scope("down"):
            return self.down(x)


class Block(nnx.Module):
    def __init__(self, spec: Spec) -> None:
        self.attention_norm = Norm(spec)
        self.attention = Attention(spec)
        self.mlp_norm = Norm(spec)
        self.mlp = Mlp(spec)

    def __call__(self, x: jax.Array, cache: LayerCache, cursor: Cursor) -> tuple[jax.Array, LayerCache]:
        with jax.named_scope("attention_norm"):
            normed = self.attention_norm(x)
        with jax.named_scope("attention"):
            update, cache = self.attention(normed, cache, cursor)
            with jax.named_scope("output"):
                x = (x + update).astype(x.dtype)
        with jax.named_scope("mlp_norm"):
            normed = self.mlp_norm(x)
        with jax.named_scope("mlp"):
            update = self.mlp(normed)
            with jax.named_scope("down"):
                return (x + update).astype(x.dtype), cache


class Decoder(nnx.Module):
    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        self.embed = Embed(spec)
        for name in self.layer_names:
            setattr(self, name, Block(spec))
        self.final_norm = Norm(spec)
        self.lm_head = Linear(spec, spec.model.base_emb_dim, spec.model.vocab_size)

    @property
    def layer_names(self) -> list[str]:
        return [f"layer_{index}" for index in range(self.spec.model.base_num_decoder_layers)]

    def empty_cache(self, batch: int, slots: int) -> Cache:
        shape = (batch * self.spec.model.base_num_kv_heads, slots, self.spec.model.head_dim)
        return {name: LayerCache(*(jnp.zeros(shape, self.spec.dtype) for _ in "kv")) for name in self.layer_names}

    def __call__(self, tokens: jax.Array, cache: Cache, cursor: Cursor) -> tuple[jax.Array, Cache]:
        """[batch, length] tokens to the [batch, vocab] logits of what follows them."""
        batch, length = tokens.shape
        with jax.named_scope("embed"):
            x = self.embed(tokens.ravel(), cursor.positions(length).ravel())
        cache = dict(cache)
        for name in self.layer_names:
            with jax.named_scope(name):
                x, cache[name] = getattr(self, name)(x, cache[name], cursor)
        with jax.named_scope("final_norm"):
            x = self.final_norm(x.reshape(batch, length, -1)[:, -1])
        with jax.named_scope("lm_head"):
            return self.lm_head(x), cache
