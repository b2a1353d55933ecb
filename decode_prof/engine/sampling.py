"""Chooses each row's next token, inside the compiled step."""

import jax
import jax.numpy as jnp

from decode_prof.config.schema import KEYS, Config


def settings(config: Config) -> tuple[object, ...]:
    """All that `sample` reads."""
    return config.init_weights_seed, *(getattr(config, key) for key in KEYS if key.startswith("decode_sampling_"))


def sample(logits: jax.Array, slot: jax.Array | int, config: Config) -> jax.Array:
    """[batch, vocab] to [batch]. The key is derived from the slot, so no key passes between steps."""
    strategy = config.decode_sampling_strategy
    if strategy == "greedy":
        return logits.argmax(-1)
    key = jax.random.fold_in(jax.random.key(config.init_weights_seed), slot)
    logits = logits / config.decode_sampling_temperature
    if strategy == "weighted":
        return jax.random.categorical(key, logits)
    vocab = logits.shape[-1]
    logits, tokens = jax.lax.top_k(logits, vocab if strategy == "nucleus" else min(config.decode_sampling_top_k, vocab))
    if strategy != "topk":
        probabilities = jax.nn.softmax(logits)
        mass_before = probabilities.cumsum(-1) - probabilities
        logits = jnp.where(mass_before < config.decode_sampling_nucleus_p, logits, -jnp.inf)
    return jnp.take_along_axis(tokens, jax.random.categorical(key, logits)[:, None], axis=-1)[:, 0]
