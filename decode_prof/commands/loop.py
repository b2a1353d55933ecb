"""The decode loop: the engine's steps under the profiler."""

import logging
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import jax
import msgspec
import numpy as np
from rich import progress
from rich.console import Console

from decode_prof import record, run_folder
from decode_prof.capture.options import options_from
from decode_prof.capture.profiler import Hook, Profiler
from decode_prof.config.load import to_yaml
from decode_prof.config.schema import Config
from decode_prof.engine.programs import Engine
from decode_prof.engine.prompts import Prompts, Tokenizer
from decode_prof.model import weights
from decode_prof.model.decoder import Decoder
from decode_prof.model.layers import Spec
from decode_prof.model.source import ModelSource

_Item = TypeVar("_Item")
_log = logging.getLogger(__name__)


class Loop:
    def __init__(self, config: Config, source: ModelSource, tokenizer: Tokenizer, prompts: Prompts) -> None:
        device = jax.local_devices()[0]
        self.device_kind: str = device.device_kind
        self._source, self._tokenizer, self._prompts = source, tokenizer, prompts
        self._config = config = _resolved(config, source, len(prompts.tokens), device.platform)
        self._spec = Spec(source.architecture, str(config.dtype), str(config.weight_dtype), device.platform)
        self._launched: list[jax.Array] = []
        self.tokens: list[list[int]] = []
        self.text: list[str] = []

    def prepare(self) -> None:
        """Loads, compiles and warms up, all outside the window."""
        source, decoder = self._source, Decoder(self._spec)
        _log.info("%s the weights of %s", "Loading" if source.checkpoint else "Making", source.label)
        loaded = weights.load(
            decoder, source.checkpoint, self._config.init_weights_seed, lambda p: _track(p, "Weights")
        )
        _log.info("Compiling prefill and generate for %s", self.device_kind)
        self.engine = Engine(decoder, loaded, self._prompts, self._config)
        self.engine.warm_up()
        arrays = {id(array): array for array in jax.tree.leaves(loaded)}.values()  # tied weights count once
        self._workload = record.Workload(
            model=source.label,
            random_weights=source.checkpoint is None,
            dtype=self._spec.dtype,
            weight_dtype=self._spec.weight_dtype,
            parameters=sum(array.size for array in arrays),
            weight_bytes=sum(array.nbytes for array in arrays),
            cache_bytes=self.engine.cache_bytes,
            changed={key: str(value) for key, value in source.changed.items()},
        )

    def decode(self, folder: Path, hooks: Sequence[Hook]) -> list[Exception]:
        """Runs every step and then the hooks, and returns what those raised."""
        config, lengths = self._config, self._prompts.lengths
        run_folder.write_file(folder / run_folder.CONFIG, to_yaml(config).encode())
        for name, text in self.engine.hlo().items():
            run_folder.write_file(folder / run_folder.HLO / f"{name}.txt", text.encode())
        window = (
            record.Window(config.profiler_steps, config.skip_first_n_steps_for_profiler) if config.profiler else None
        )
        batch, longest = len(lengths), int(lengths.max())
        _log.info("Decoding %d steps", config.generate_steps)
        with Profiler(
            folder, window, options=options_from(config), post_process=hooks, describe=self._describe
        ) as profiler:
            with profiler.prefill(batch=batch, tokens=int(lengths.sum()), cache_length=longest) as step:
                step.result(self._pace(self.engine.prefill()))
            for index in _track(range(config.generate_steps), "Decoding"):
                with profiler.generate(batch=batch, tokens=batch, cache_length=longest + index + 1) as step:
                    step.result(self._pace(self.engine.generate()))
        return profiler.hook_errors

    def _pace(self, token: jax.Array) -> jax.Array:
        """Waits, inside the step's marker, until fewer than `steps_in_flight` steps are unfinished."""
        self._launched.append(token)
        oldest = len(self._launched) - (self._config.steps_in_flight or 1)
        if oldest >= 0:
            self._launched[oldest].block_until_ready()
        return token

    def _describe(self, steps: int) -> dict[str, Any]:
        if steps:
            self.tokens = np.stack(jax.device_get(self._launched[:steps]), axis=1).tolist()
            self.text = [self._tokenizer.decode(row) for row in self.tokens]
        return {"workload": self._workload, "tokens": self.tokens, "text": self.text}


def _resolved(config: Config, source: ModelSource, batch: int, platform: str) -> Config:
    """The config with nothing left to the machine or the preset, so that it repeats this run."""
    dtype = config.dtype or ("float32" if platform == "cpu" else "bfloat16")
    return msgspec.structs.replace(
        config,
        model_name=source.name,
        model_keys=msgspec.structs.asdict(source.architecture),
        per_device_batch_size=batch,
        dtype=dtype,
        weight_dtype=config.weight_dtype or dtype,
        steps_in_flight=config.steps_in_flight or (1 if platform == "cpu" else 2),
    )


def _track(items: Sequence[_Item], description: str) -> Iterable[_Item]:
    """A bar on a terminal, drawn by the loop itself: a drawing thread would take time from the steps."""
    console = Console(stderr=True)
    stride = max(len(items) // 20, 1)
    with progress.Progress(console=console, auto_refresh=False, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task(description, total=len(items))
        for done, item in enumerate(items):
            if done % stride == 0:
                bar.update(task, completed=done, refresh=True)
            yield item
