"""From a config to an engine that is ready to run, refusing what cannot run before any weight is allocated."""

import dataclasses
import logging

import jax
import msgspec

from decode_prof import record
from decode_prof.config import sizes
from decode_prof.config.schema import Config
from decode_prof.engine import devices, prompts
from decode_prof.engine.engine import Engine
from decode_prof.engine.programs import Programs
from decode_prof.model import kernels, shapes, weights
from decode_prof.model.checkpoint import Checkpoint
from decode_prof.model.decoder import Decoder
from decode_prof.model.source import ModelSource
from decode_prof.model.spec import Spec
from decode_prof.spans import trace_scope

_log = logging.getLogger(__name__)


class Plan:
    """The config made concrete for this machine."""

    def __init__(self, config: Config, source: ModelSource, prompt_tokens: list[list[int]]) -> None:
        devices.start(config)
        self._source = source
        self._sizes = sizes.resolve(config, jax.device_count(), several_hosts=jax.process_count() > 1)
        self.config = config = _resolved(config, source, self._sizes)
        self.mesh = devices.mesh(self._sizes)
        spec = spec_for(config, source, devices.platform())
        kernel = kernels.choose(spec, config.attention, {1, *config.prefill_chunks}, config.max_target_length)
        self.decoder = Decoder(dataclasses.replace(spec, kernel=kernel))
        self.programs = Programs(self.decoder, self.mesh, self._sizes.batch, config)
        self.workload = self._workload()
        devices.check_memory(self.mesh, self.workload.weight_bytes, self.workload.cache_bytes)
        self.prompts = prompts.pad(prompt_tokens, self._sizes.batch, config, source.architecture.vocab_size)

    def engine(self, track: weights.Track = iter) -> Engine:
        source, work = self._source, self.workload
        checkpoint = None
        if source.checkpoint:
            with trace_scope("checkpoint.open", "io"):
                weights.check(self.decoder, checkpoint := Checkpoint(source.checkpoint, source.architecture))
        _log.info("Compiling prefill and generate")
        engine = Engine(self.programs, self.config)
        devices.check_memory(self.mesh, work.weight_bytes, work.cache_bytes, engine.scratch_bytes())
        _log.info("%s the weights of %s", "Loading" if checkpoint else "Making", source.label)
        engine.load(
            weights.load(self.decoder, self.mesh, checkpoint, self.config.init_weights_seed, track), self.prompts
        )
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
            data_parallelism=self._sizes.data,
            tensor_parallelism=self._sizes.tensor,
            attention=spec.kernel,
            attention_follows_cache=spec.kernel != "dot_product",
            changed={key: str(value) for key, value in source.changed.items()},
        )


def spec_for(config: Config, source: ModelSource, platform: str) -> Spec:
    return Spec(
        source.architecture,
        str(config.dtype),
        str(config.weight_dtype),
        platform,
        one_row=round((config.per_device_batch_size or 0) * config.ici_tensor_parallelism) == 1,
        shards=config.ici_tensor_parallelism,
        int8_weights=config.quantization == "int8",
        int8_cache=config.quantize_kvcache,
        scan=config.scan_layers,
    )


def _resolved(config: Config, source: ModelSource, chosen: sizes.Sizes) -> Config:
    """The config with nothing left to the machine or the preset, so that it repeats this run."""
    on_cpu = devices.platform() == "cpu"
    dtype = config.dtype or ("float32" if on_cpu else "bfloat16")
    return msgspec.structs.replace(
        config,
        model_name=source.name,
        model_keys=msgspec.structs.asdict(source.architecture),
        ici_data_parallelism=chosen.data,
        ici_tensor_parallelism=chosen.tensor,
        per_device_batch_size=chosen.batch / (chosen.data * chosen.tensor),
        dtype=dtype,
        weight_dtype=config.weight_dtype or dtype,
        steps_in_flight=config.steps_in_flight or (1 if on_cpu else 2),
    )
