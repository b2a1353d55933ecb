"""Builds a Config from its sources in order of precedence, and writes one back out."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
import yaml

from decode_prof.config import files, maxtext, sizes
from decode_prof.config.schema import KEYS, MODEL_KEYS, Config
from decode_prof.config.values import typed, typed_line
from decode_prof.errors import InputError

Overrides = Sequence[str] | Mapping[str, object]


def load(path: str | Path, overrides: Overrides = ()) -> Config:
    """Rising precedence: defaults, `base_config` parents, the file, `M_<KEY>` variables, the overrides."""
    if isinstance(overrides, Mapping):
        given = {key: typed(key, value, "overrides") for key, value in overrides.items()}
    else:
        given = {key: typed_line(key, text, "command line") for key, text in map(split, overrides)}
    return checked(maxtext.without_foreign_keys(read(path) | given))


def read(path: str | Path) -> dict[str, Any]:
    """Every key, as all but the overrides leave it."""
    values = files.read(files.PACKAGED / "base.yml") | files.read(files.find(path))
    for key in KEYS:
        if (variable := f"M_{key.upper()}") in os.environ:
            values[key] = typed_line(key, os.environ[variable], f"environment variable {variable}")
    return values


def split(override: str) -> tuple[str, str]:
    key, equals, text = override.partition("=")
    if not equals:
        raise InputError(f"{override!r} is not of the form key=value. Put quotes around a value with spaces.")
    return key, text


def checked(values: Mapping[str, object]) -> Config:
    model_keys = {key: values[key] for key in MODEL_KEYS if values[key] is not None}
    config = msgspec.convert({**values, "model_keys": model_keys}, Config)
    _check(config)
    return config


def local_base(config: Config, command: str, runs: bool = False) -> Path:
    """`base_output_directory`, for a command that takes no URL and, if it `runs` a model, only one host."""
    if "://" in config.base_output_directory:
        raise InputError(f"{command} needs base_output_directory to be a local folder, not a URL.")
    if runs and config.coordinator_address:
        raise InputError(f"{command} runs on one host. Drop coordinator_address.")
    return Path(config.base_output_directory).expanduser()


def to_yaml(config: Config) -> str:
    values = msgspec.to_builtins(config)
    values |= values.pop("model_keys")
    for key in ("base_output_directory", "jax_cache_dir"):  # people attach run folders to bug reports
        values[key] = re.sub(r"(?<=://)[^/]*:[^/]*@|\?.*", "", values[key]) if "://" in values[key] else values[key]
    readable = not any("\x85" in text for text in config.prompts)  # PyYAML would read that back as a space
    return yaml.safe_dump(values, sort_keys=False, allow_unicode=readable)


def _check(config: Config) -> None:
    """The rules that span keys."""
    if config.generate_steps < 1:
        raise InputError(
            f"max_target_length ({config.max_target_length}) includes the padded prompt, so it must exceed "
            f"max_prefill_predict_length ({config.max_prefill_predict_length})."
        )
    if config.profiler and config.skip_first_n_steps_for_profiler >= config.generate_steps:
        raise InputError(
            f"skip_first_n_steps_for_profiler ({config.skip_first_n_steps_for_profiler}) skips all "
            f"{config.generate_steps} generate steps. Lower it, or raise max_target_length."
        )
    if 0 < config.profile_periodically_period < config.profiler_steps:
        raise InputError(
            f"profile_periodically_period ({config.profile_periodically_period}) is shorter than the window, "
            f"profiler_steps ({config.profiler_steps})."
        )
    strategy = config.decode_sampling_strategy
    if strategy in ("topk", "composite") and config.decode_sampling_top_k < 1:
        raise InputError(f"decode_sampling_strategy={strategy} needs decode_sampling_top_k of 1 or more.")
    if strategy in ("nucleus", "composite") and config.decode_sampling_nucleus_p <= 0:
        raise InputError(f"decode_sampling_strategy={strategy} needs decode_sampling_nucleus_p above 0.")
    if config.run_name in (".", "..") or {"/", "\\", "\0"} & set(config.run_name):
        raise InputError(
            f"run_name ({config.run_name!r}) must be one folder's name; base_output_directory is the path."
        )
    if config.coordinator_address not in ("", "auto") and not (
        re.fullmatch(r".+:\d+", config.coordinator_address)
        and config.process_id is not None
        and config.process_id < (config.num_processes or 0)
    ):
        raise InputError("coordinator_address must be auto, or HOST:PORT with num_processes and a process_id below it.")
    sizes.check(config)
