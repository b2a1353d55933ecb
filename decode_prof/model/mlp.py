"""The MLP: dense, or a mixture of experts that reads only those its tokens chose."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from flax import nnx

from decode_prof.model.layers import Linear
from decode_prof.model.layout import Axis
from decode_prof.model.spec import Spec

_ACTIVATIONS: dict[str, Callable[[jax.Array], jax.Array]] = {
    "silu": jax.nn.silu,
    "gelu": jax.nn.gelu,
    "gelu_exact": functools.partial(jax.nn.gelu, approximate=False),
    "relu": jax.nn.relu,
    "linear": lambda x: x,
}
_TILE = 64  # the most tokens that one pass over an expert's weights serves, unless experts average more


class Mlp(nnx.Module):
    def __init__(self, spec: Spec) -> None:
        model, split = spec.model, spec.layout.split
        experts = [Axis(model.num_experts)] * (model.num_experts > 1)
        self.model = model
        self.router = Linear(spec, *experts, spec.width, may_quantize=False) if experts else None
        self.up = Linear(
            spec, *experts, split(model.mlp_dim, len(model.mlp_activations)), spec.width, bias=model.mlp_bias
        )
        self.down = Linear(spec, *experts, spec.width, split(model.mlp_dim), bias=model.mlp_bias)

    def __call__(self, x: jax.Array) -> jax.Array:
        y = self._expert(x, None) if self.router is None else self._mixture(x, self.router)
        with jax.named_scope("down"):
            return self.down.complete(y)

    def _expert(self, x: jax.Array, expert: jax.Array | None) -> jax.Array:
        with jax.named_scope("up"):
            x = self.up.complete(self.up.multiply(x, expert))
        with jax.named_scope("activation"):
            names = self.model.mlp_activations
            parts = zip(names, jnp.split(x, len(names), axis=-1), strict=True)
            x = functools.reduce(jnp.multiply, (_ACTIVATIONS[name](part) for name, part in parts))
        with jax.named_scope("down"):
            return self.down.multiply(x, expert)

    def _mixture(self, x: jax.Array, router: Linear) -> jax.Array:
        """Sorts the tokens' choices by expert, and makes one pass for each tile of an expert's tokens."""
        rows, experts, each = len(x), self.model.num_experts, self.model.num_experts_per_tok
        tile = min(rows, max(_TILE, rows * each // experts // 4))
        with jax.named_scope("router"):
            gates, chosen = jax.lax.top_k(jax.nn.softmax(router(x)), each)
            gates = (gates / gates.sum(-1, keepdims=True) if self.model.norm_topk_prob else gates).ravel()
            order = jnp.argsort(chosen.ravel())
            counts = (chosen.ravel() == jnp.arange(experts)[:, None]).sum(1)
            tiles = -(-counts // tile)
            choice_ends, tile_ends = counts.cumsum(), tiles.cumsum()

        def one_pass(number: jax.Array, total: jax.Array) -> jax.Array:
            with jax.named_scope("dispatch"):
                expert = (tile_ends <= number).sum()
                first = choice_ends[expert] - counts[expert] + (number - tile_ends[expert] + tiles[expert]) * tile
                places = first + jnp.arange(tile)
                choices = jnp.take(order, places, mode="clip")
                tokens, weights = choices // each, jnp.where(places < choice_ends[expert], gates[choices], 0)
                inputs = x[tokens]
            y = self._expert(inputs, expert)
            with jax.named_scope("combine"):
                return total.at[tokens].add(y * weights[:, None])

        # One token needs a known number of passes, which spares a GPU from asking the host after each.
        mixed: jax.Array = jax.lax.fori_loop(0, each if rows == 1 else tile_ends[-1], one_pass, jnp.zeros(x.shape))
        return mixed
