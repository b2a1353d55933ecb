"""Programs that exist only to be timed: one step of a given shape, and chains of collectives."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import msgspec
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from decode_prof.config.schema import Config
from decode_prof.engine import devices
from decode_prof.engine.engine import placed
from decode_prof.engine.programs import Programs
from decode_prof.model import shapes
from decode_prof.model.cache import Cursor
from decode_prof.model.decoder import Decoder
from decode_prof.model.layout import TENSOR
from decode_prof.model.spec import Spec
from decode_prof.model.weights import load, zeros

Step = Callable[[], object]  # launches a step and waits for it
CHAIN = 16  # collectives in one program, so that its launch and the devices' first meeting hardly count


class ShortModel:
    """A model of a few layers, with random weights, that stands for one of more."""

    def __init__(self, spec: Spec, mesh: Mesh, config: Config, whole_layers: int) -> None:
        self.decoder, self.mesh, self.config = Decoder(spec), mesh, config
        self.left_out = 0 if spec.scan else whole_layers - spec.model.base_num_decoder_layers
        self.identity = shapes.identity(self.decoder, mesh)

    def load(self) -> shapes.Weights:
        return load(self.decoder, self.mesh, None, self.config.init_weights_seed)


class StepTrial:
    """The engine's own step. A launch costs the host by the array, so it also carries those of the missing layers."""

    def __init__(self, model: ShortModel, batch: int, length: int, cached: int) -> None:
        config = msgspec.structs.replace(model.config, max_target_length=cached + length)
        self._model, self._cached, self._shape = model, cached, (batch, length)
        self._programs = programs = Programs(model.decoder, model.mesh, batch, config)
        step, arguments = programs.step("step", length, continues=cached > 0)
        layer, scalar = model.decoder.layer_names[0], jax.ShapeDtypeStruct((), "int32", sharding=programs.everywhere)
        counts = (
            sum(path.startswith(f"{layer}/") for path in programs.weights),
            len(jax.tree.leaves(programs.cache[layer])),
        )
        self._ballast = [[scalar] * count * model.left_out for count in counts]

        def trial(weights: Any, cache: Any, tokens: Any, cursor: Any, unread: Any, returned: Any) -> Any:
            return step(weights, cache, tokens, cursor), returned

        self._lowered = jax.jit(trial, donate_argnums=(1, 5), keep_unused=True).lower(*arguments, *self._ballast)
        self.compile({})

    def compile(self, options: dict[str, Any]) -> None:
        self._program = self._programs.compile(self._lowered, options)
        programs, analysis = self._programs, self._program.memory_analysis()
        held = shapes.bytes_per_device(programs.weights), shapes.bytes_per_device(programs.cache)
        devices.check_memory(self._model.mesh, *held, analysis.temp_size_in_bytes if analysis else 0)

    def ready(self, weights: shapes.Weights) -> Step:
        """The cache lives as long as the result. Every step writes the same slots."""
        programs, (batch, length) = self._programs, self._shape
        random = np.random.default_rng(0).integers(self._model.decoder.spec.model.vocab_size, size=self._shape)
        slot = placed(np.array(self._cached, np.int32), programs.everywhere) if self._cached else None
        cursor = Cursor(slot, placed(np.zeros(batch, np.int32), programs.by_row))
        unread, returned = (
            [placed(np.zeros((), np.int32), programs.everywhere) for _ in each] for each in self._ballast
        )
        tokens, cache = placed(random.astype(np.int32), programs.by_row), jax.tree.map(zeros, programs.cache)
        jax.block_until_ready(cache)

        def step() -> None:
            nonlocal tokens, cache, returned
            (token, _, cache), returned = self._program(weights, cache, tokens, cursor, unread, returned)
            tokens = token if length == 1 else tokens
            token.block_until_ready()

        return step


def collectives(all_reduce: bool, count: int, size: int, dtype: str) -> Step:
    """`CHAIN` all-reduces among the first `count` devices, or sends between the first two, of `size` bytes each."""
    mesh, split = devices.mesh(1, count), PartitionSpec(TENSOR)

    def chain(x: jax.Array) -> jax.Array:
        own = x[0]  # with a factor of each device's own, XLA cannot merge one collective with the next
        for turn in range(CHAIN):
            x *= own
            x = jax.lax.psum(x, TENSOR) if all_reduce else jax.lax.ppermute(x, TENSOR, [(turn % 2, 1 - turn % 2)])
        return x

    program = jax.jit(jax.shard_map(chain, mesh=mesh, in_specs=split, out_specs=split, check_vma=False))
    x = jnp.zeros(count * size // jnp.dtype(dtype).itemsize, dtype, device=NamedSharding(mesh, split))
    return lambda: program(x).block_until_ready()
