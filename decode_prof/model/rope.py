"""Rotary positions."""

import jax
import jax.numpy as jnp
import numpy as np

from decode_prof.config.schema import Architecture


def frequencies(model: Architecture, local: bool) -> np.ndarray:
    exponents = -np.arange(0, model.head_dim, 2) / model.head_dim
    if local and model.local_rope_max_timescale:
        return np.power(model.local_rope_max_timescale, exponents).astype(np.float32)
    base = np.power(model.rope_max_timescale, exponents) / model.rope_linear_scaling_factor
    if model.rope_type == "llama3.1":  # waves longer than the original context are slowed, and short ones are kept
        turns = model.original_max_position_embeddings * base / (2 * np.pi)
        kept = np.interp(turns, [model.rope_low_freq_factor, model.rope_high_freq_factor], [0, 1])
        base *= kept + (1 - kept) / model.rope_scaling_factor
    return np.asarray(base, np.float32)


def rotate(x: jax.Array, positions: jax.Array, frequencies: jax.Array | np.ndarray) -> jax.Array:
    """`x` is [batch, length, heads, head_dim], and `positions` [batch, length]."""
    angles = positions[:, :, None, None] * frequencies
    sin, cos, (first, second) = jnp.sin(angles), jnp.cos(angles), jnp.split(x, 2, axis=-1)
    return jnp.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)
