"""The product of activations and weights, in the form that each platform runs fastest."""

import jax
import jax.numpy as jnp


def product(x: jax.Array, weights: jax.Array, platform: str) -> jax.Array:
    """[rows, inputs] by [outputs, inputs], accumulated and returned in float32."""
    if platform == "cpu" and x.shape[0] == 1:
        return _one_row_on_cpu(x, weights)
    return _contract(x, weights)


def _contract(a: jax.Array, b: jax.Array) -> jax.Array:
    dimensions = (((a.ndim - 1,), (b.ndim - 1,)), ((), ()))
    return jax.lax.dot_general(a, b, dimensions, preferred_element_type=jnp.float32)


def _one_row_on_cpu(x: jax.Array, weights: jax.Array) -> jax.Array:
    if weights.dtype == jnp.float32:
        return _contract(weights, x[0])[None]  # XLA's matrix-vector kernel, which streams at memory speed
    # For one narrow row XLA converts every weight to float32 on every step. Two rows go to a library kernel.
    return _contract(jnp.pad(x, ((0, 1), (0, 0))), weights)[:1]
