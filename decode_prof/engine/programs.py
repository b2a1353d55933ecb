"""The prefill and generate programs, as functions of shapes alone: they can be lowered for any mesh and platform."""

import os
from typing import Any

import jax
from flax import nnx
from jax.sharding import NamedSharding, PartitionSpec

from decode_prof.config.schema import Config
from decode_prof.engine import sampling
from decode_prof.model import shapes
from decode_prof.model.cache import Cache, Cursor
from decode_prof.model.decoder import Decoder
from decode_prof.model.layout import DATA
from decode_prof.model.shapes import AnyMesh, Weights

Outputs = tuple[jax.Array, jax.Array, Cache]  # each row's next token as [batch, 1], the slot that it takes, the cache
_SKIPPED_PASSES = "xla_disable_hlo_passes"


class Programs:
    def __init__(self, decoder: Decoder, mesh: AnyMesh, batch: int, config: Config) -> None:
        self.by_row, self.everywhere = NamedSharding(mesh, PartitionSpec(DATA)), NamedSharding(mesh, PartitionSpec())
        self.cache = shapes.of_cache(decoder, mesh, batch, config.max_target_length)
        self.weights = shapes.of_weights(decoder, mesh)  # by path, with tied ones once
        self._weights = shapes.nested(decoder, self.weights)
        self._graph = nnx.graphdef(decoder)  # split once: walking the module graph costs more than a small step
        self._spec, self._mesh, self._batch, self._config = decoder.spec, mesh, batch, config
        self.identity = decoder.spec, mesh, batch, config.max_target_length, sampling.settings(config)

    def compile(self, lowered: jax.stages.Lowered, options: dict[str, str]) -> Any:
        """XLA:CPU may make a mixture's loop one kernel, whose ops no trace shows. A user's own list of passes wins."""
        spec = self._spec
        if spec.platform == "cpu" and spec.model.num_experts > 1 and _SKIPPED_PASSES not in os.getenv("XLA_FLAGS", ""):
            options = options | {_SKIPPED_PASSES: "small-while-loop-hoisting"}
        return lowered.compile(dict(options) or None)

    def logits(self, weights: Weights, cache: Cache, tokens: jax.Array, cursor: Cursor) -> tuple[jax.Array, Cache]:
        weight_specs, cache_specs = jax.tree.map(lambda shape: shape.sharding.spec, (self._weights, self.cache))
        rows: Any = self.by_row.spec
        everywhere: Any = self.everywhere.spec
        forward: Any = jax.shard_map(
            lambda weights, cache, tokens, cursor: nnx.merge(self._graph, weights)(tokens, cache, cursor),
            mesh=self._mesh,
            in_specs=(weight_specs, cache_specs, rows, Cursor(everywhere, rows)),
            out_specs=(rows, cache_specs),
            check_vma=False,
        )
        result: tuple[jax.Array, Cache] = forward(weights, cache, tokens, cursor)
        return result

    def step(self, name: str, length: int, continues: bool) -> tuple[Any, tuple[object, ...]]:
        """The jitted function that takes in `length` tokens a row, and the shapes of its arguments.

        Unless it `continues`, the cache holds nothing before them.
        """

        def step(weights: Weights, cache: Cache, tokens: jax.Array, cursor: Cursor) -> Outputs:
            logits, cache = self.logits(weights, cache, tokens, cursor)
            with jax.named_scope("sample"):
                slot = cursor.start + length
                return sampling.sample(logits, slot, self._config)[:, None], slot, cache

        def ints(sharding: NamedSharding, *shape: int) -> Any:
            return jax.ShapeDtypeStruct(shape, "int32", sharding=sharding)

        step.__name__ = name
        placed = (self.by_row, self.everywhere, jax.tree.map(lambda shape: shape.sharding, self.cache))
        cursor = Cursor(ints(self.everywhere) if continues else None, ints(self.by_row, self._batch))
        arguments = self._weights, self.cache, ints(self.by_row, self._batch, length), cursor
        return jax.jit(step, donate_argnums=1, out_shardings=placed), arguments
