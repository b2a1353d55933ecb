"""Matrix products, accumulated and returned in float32. Their forms for XLA:CPU are all in this file.

Left to itself, XLA:CPU converts a narrow matrix to float32 in memory on every step, which is up to 30 times slower
than reading it. The forms here were the fastest on JAX 0.10 and 0.12; tools/bench_decode.py shows if they still are.
"""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp

from decode_prof.model.spec import Spec

_BLOCK = 1 << 20  # float32 values that a product may put in memory at a time: they stay in the cache
_PARTIAL = 1 << 22  # and partial sums. Much more, and the allocator maps fresh pages for them on every step
_STREAMS = 8  # rows of weights that one loop reads side by side


def streams(spec: Spec, dtype: str, sliced: bool) -> bool:
    """Whether to store weights with `for_streaming`. Unlike a library kernel, `_streamed` reads a slice in place."""
    for_one_row = spec.one_row and (dtype != "float32" or sliced)
    return spec.platform == "cpu" and (for_one_row or dtype == "bfloat16" != spec.dtype)


def for_streaming(weights: jax.Array) -> jax.Array:
    """[..., inputs, outputs]. bfloat16 is stored as its bits, since XLA widens a whole bfloat16 array to slice it."""
    weights = weights.swapaxes(-1, -2)
    return jax.lax.bitcast_convert_type(weights, jnp.uint16) if weights.dtype == jnp.bfloat16 else weights


def widened(stored: jax.Array) -> jax.Array:
    if stored.dtype == jnp.uint16:
        return jax.lax.bitcast_convert_type(stored.astype(jnp.uint32) << 16, jnp.float32)
    return stored.astype(jnp.float32)


def product(x: jax.Array, stored: jax.Array, platform: str, axis: int = -1) -> jax.Array:
    """[..., rows, n] by weights or a cache of any type, which has its n on `axis`: [..., m, n] or [..., n, m]."""
    if platform != "cpu":
        return _contract(x, stored, axis)
    if x.ndim > 2:
        return _contract(widened(x), stored, axis)
    rows, inputs = x.shape
    if rows == 1 and axis == -2:
        return _streamed(widened(x), stored)
    if stored.dtype == jnp.bfloat16 == x.dtype:  # a library kernel reads these as they are, given two rows or more
        return _contract(jnp.pad(x, ((0, int(rows == 1)), (0, 0))), stored, axis)[:rows]
    if stored.dtype != jnp.float32:
        return _by_blocks(
            lambda block: _contract(widened(x), widened(block), axis), stored, axis, _BLOCK // inputs, rows
        )
    # For one row, this order gets XLA's matrix-vector kernel.
    return _contract(stored, x, -1).T if rows == 1 else _contract(widened(x), stored, axis)


def _contract(x: jax.Array, stored: jax.Array, axis: int) -> jax.Array:
    batch = tuple(range(x.ndim - 2))
    dimensions = ((x.ndim - 1,), (axis % stored.ndim,)), (batch, batch)
    return jax.lax.dot_general(x, stored.astype(x.dtype), dimensions, preferred_element_type=jnp.float32)


def _streamed(x: jax.Array, stored: jax.Array) -> jax.Array:
    """Spelt out, so that XLA fuses widening, scaling and adding into one pass over the weights."""
    inputs, outputs = stored.shape
    count = math.gcd(inputs, _STREAMS)
    most = max(_PARTIAL // outputs, 1)
    height = max(size for size in range(1, most + 1) if inputs // count % size == 0)

    def band(index: jax.Array | int, y: jax.Array) -> jax.Array:
        def rows(array: jax.Array, stream: int) -> jax.Array:
            return jax.lax.dynamic_slice_in_dim(
                array, (index * count + stream) * height, height, allow_negative_indices=False
            )

        with jax.named_scope("i,io->o"):  # as einsum names a product, by which the tables know it for one
            partial = sum(widened(rows(stored, stream)) * rows(x.T, stream) for stream in range(count))
            return y + jnp.ones((1, height)) @ partial

    bands, nothing = inputs // count // height, jnp.zeros((1, outputs))
    return band(0, nothing) if bands == 1 else jnp.asarray(jax.lax.fori_loop(0, bands, band, nothing))


def _by_blocks(
    multiply: Callable[[jax.Array], jax.Array], stored: jax.Array, axis: int, most: int, rows: int
) -> jax.Array:
    """At most `most` outputs at a time. The last block may overlap the one before."""
    along = 1 if axis == -2 else 0
    outputs = stored.shape[along]
    count = -(-outputs // max(most, 16))
    if count == 1:
        return multiply(stored)
    size = -(-outputs // count)

    def block(index: jax.Array, y: jax.Array) -> jax.Array:
        part = multiply(jax.lax.dynamic_slice_in_dim(stored, index * size, size, along))
        return jax.lax.dynamic_update_slice_in_dim(y, part, index * size, 1)

    result: jax.Array = jax.lax.fori_loop(0, count, block, jnp.zeros((rows, outputs)))
    return result
