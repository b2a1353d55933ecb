"""From a config to an engine that is ready to run, refusing what cannot run before any weight is allocated."""

import dataclasses
import logging

import jax
import msgspec
from jax.sharding import Mesh

from decode_prof import names, record
from decode_prof.config import sizes
from decode_prof.config.schema import Config
from decode_prof.engine import devices, prompts
from decode_prof.engine.engine import Engine
from decode_prof.engine.kept import Kept
from decode_prof.engine.programs import Programs
from decode_prof.model import kernels, shapes, weights
from decode_prof.model.checkpoint import Checkpoint
from decode_prof.model.decoder import Decoder
from decode_prof.model.source import ModelSource
from decode_prof.model.spec import Spec
from decode_prof.spans import trace_scope

_log = logging.getLogger(__name__)


def settle(config: Config, source: ModelSource) -> tuple[Config, Mesh, Spec]:
    """Starts JAX. The config that comes back leaves nothing to the machine or the preset, so it repeats the run."""
    devices.start(config)
    platform = names.platform(jax.local_devices()[0])
    config = sizes.resolved(config, jax.device_count(), platform == "cpu", several_hosts=jax.process_count() > 1)
    config = msgspec.structs.replace(
        config, model_name=source.name, model_keys=msgspec.structs.asdict(source.architecture)
    )
    mesh = devices.mesh(config.ici_data_parallelism, config.ici_tensor_parallelism)
    spec = Spec.of(config, source.architecture, platform)
    kernel = kernels.choose(spec, config.attention, {1, *config.prefill_chunks}, config.max_target_length)
    return config, mesh, dataclasses.replace(spec, kernel=kernel)


class Plan:
    """The config made concrete for this machine."""

    def __init__(self, config: Config, source: ModelSource, prompt_tokens: list[list[int]]) -> None:
        self._source = source
        self.config, self.mesh, spec = settle(config, source)
        config = self.config
        self.decoder = Decoder(spec)
        self.programs = Programs(self.decoder, self.mesh, config.batch, config)
        self.workload = self._workload()
        devices.check_memory(self.mesh, self.workload.weight_bytes, self.workload.cache_bytes)
        self.prompts = prompts.pad(prompt_tokens, config.batch, config, source.architecture.vocab_size)

    def engine(self, track: weights.Track = iter, kept: Kept | None = None) -> Engine:
        """`kept` lends what earlier runs made, and takes what this one makes."""
        kept = kept or Kept()
        source, work = self._source, self.workload
        checkpoint = None
        if source.checkpoint:
            with trace_scope("checkpoint.open", "io"):
                weights.check(self.decoder, checkpoint := Checkpoint(source.checkpoint, source.architecture))
        _log.info("Compiling prefill and generate")
        engine = Engine(self.programs, self.config, kept)
        devices.check_memory(self.mesh, work.weight_bytes, work.cache_bytes, engine.scratch_bytes())
        seed = self.config.init_weights_seed

        def load() -> shapes.Weights:
            _log.info("%s the weights of %s", "Loading" if checkpoint else "Making", source.label)
            return weights.load(self.decoder, self.mesh, checkpoint, seed, track)

        identity = source.checkpoint or seed, shapes.identity(self.decoder, self.mesh)
        engine.load(kept.weights(identity, load), self.prompts)
        _log.info("Warming up")
        engine.warm_up()
        return engine

    def _workload(self) -> record.Workload:
        spec, source = self.decoder.spec, self._source
        return record.Workload(
            model=source.label,
            random_weights=source.checkpoint is None,
            dtype=spec.dtype,
            weight_dtype=spec.weight_dtype,
            parameters=shapes.parameters(self.decoder),
            weight_bytes=shapes.bytes_per_device(self.programs.weights),
            cache_bytes=shapes.bytes_per_device(self.programs.cache),
            int8_weights=spec.int8_weights,
            int8_cache=spec.int8_cache,
            data_parallelism=self.config.ici_data_parallelism,
            tensor_parallelism=spec.shards,
            attention=spec.kernel,
            attention_follows_cache=spec.kernel != "dot_product",
            changed={key: str(value) for key, value in source.changed.items()},
        )
