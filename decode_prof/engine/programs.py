"""Prefill and generate, compiled ahead of time, with the state that passes from step to step."""

import jax
import jax.numpy as jnp
from flax import nnx

from decode_prof.config.schema import Config
from decode_prof.engine.prompts import Prompts
from decode_prof.engine.sampling import sample
from decode_prof.model.attention import Cursor
from decode_prof.model.decoder import Cache, Decoder
from decode_prof.model.weights import Weights

_Outputs = tuple[jax.Array, jax.Array, Cache]  # each row's next token, the slot that it will take, the cache


class Engine:
    """`prefill()` and then `generate()` launch one step each, and return its tokens without waiting for them."""

    def __init__(self, decoder: Decoder, weights: Weights, prompts: Prompts, config: Config) -> None:
        graph = nnx.graphdef(decoder)  # split once: walking the module graph costs more than a small step

        def step(weights: Weights, cache: Cache, tokens: jax.Array, cursor: Cursor) -> _Outputs:
            logits, cache = nnx.merge(graph, weights)(tokens, cache, cursor)
            with jax.named_scope("sample"):
                slot = jnp.int32(tokens.shape[1]) if cursor.slot is None else cursor.slot + 1
                return sample(logits, slot, config), slot, cache

        def prefill(weights: Weights, cache: Cache, tokens: jax.Array, padding: jax.Array) -> _Outputs:
            return step(weights, cache, tokens, Cursor(None, padding))

        def generate(weights: Weights, cache: Cache, token: jax.Array, cursor: Cursor) -> _Outputs:
            return step(weights, cache, token[:, None], cursor)

        self._weights = weights
        self._prompt = jax.device_put(prompts.tokens)
        self._padding = jax.device_put(prompts.tokens.shape[1] - prompts.lengths)
        self._cache = decoder.empty_cache(len(prompts.tokens), config.max_target_length)
        self.cache_bytes = sum(array.nbytes for array in jax.tree.leaves(self._cache))
        lowered = jax.jit(prefill, donate_argnums=1).lower(weights, self._cache, self._prompt, self._padding)
        self._prefill = lowered.compile()
        token = self.prefill()
        lowered = jax.jit(generate, donate_argnums=1).lower(weights, self._cache, token, self._cursor)
        self._generate = lowered.compile()

    def prefill(self) -> jax.Array:
        """Starts the sequences afresh. What an earlier run left in the cache is masked."""
        return self._keep(*self._prefill(self._weights, self._cache, self._prompt, self._padding))

    def generate(self) -> jax.Array:
        return self._keep(*self._generate(self._weights, self._cache, self._token, self._cursor))

    def warm_up(self) -> None:
        """Runs each program until its first-call costs are paid."""
        for _ in range(2):
            self.prefill()
            self.generate().block_until_ready()

    def hlo(self) -> dict[str, str]:
        return {"prefill": self._prefill.as_text() or "", "generate": self._generate.as_text() or ""}

    def _keep(self, token: jax.Array, slot: jax.Array, cache: Cache) -> jax.Array:
        self._token, self._cursor, self._cache = token, Cursor(slot, self._padding), cache
        return token
