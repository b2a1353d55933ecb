"""Resolves `model_name` to an architecture and a place to get weights from, without loading any."""

from dataclasses import dataclass
from pathlib import Path

import msgspec

from decode_prof.config import files
from decode_prof.config.schema import MODEL_KEYS, Architecture, Config
from decode_prof.config.values import typed
from decode_prof.errors import InputError
from decode_prof.model import hf_config
from decode_prof.model.families import FAMILIES
from decode_prof.model.hub import PRESETS, Repository


@dataclass(frozen=True)
class ModelSource:
    name: str  # finds the model again from any working directory
    label: str  # for people and folder names
    architecture: Architecture
    changed: dict[str, object]  # the keys in which the config departs from the named model
    checkpoint: Repository | None = None  # None: random weights, and bytes as tokens
    end_tokens: frozenset[int] = frozenset()


def resolve(config: Config) -> ModelSource:
    name = config.model_name
    preset = next((path for path in PRESETS.glob("*.yml") if path.stem == name), None)
    if preset:
        return ModelSource(name, name, *_architecture(files.read(preset), config))
    repository = Repository.named(name)
    label = Path(repository.name).name if repository.local else name
    hf = repository.read_json("config.json", "model_name takes a checkpoint as Transformers saves it.")
    where = f"config.json of {name}"
    supplied = {key: typed(key, value, where) for key, value in hf_config.model_keys(hf, where).items()}
    architecture, changed = _architecture(supplied, config)
    if config.random_weights:
        return ModelSource(repository.name, label, architecture, changed)
    for key, value in changed.items():
        raise InputError(
            f"{key}={value} differs from the checkpoint's {supplied.get(key)}. Drop it, or set random_weights=true."
        )
    return ModelSource(repository.name, label, architecture, changed, repository, hf_config.end_tokens(hf))


def _architecture(supplied: dict[str, object], config: Config) -> tuple[Architecture, dict[str, object]]:
    changed = {key: value for key, value in config.model_keys.items() if value != supplied.get(key)}
    keys = {key: value for key, value in (supplied | changed).items() if key in MODEL_KEYS and value is not None}
    try:
        architecture = msgspec.convert(keys, Architecture)
    except msgspec.ValidationError as error:
        raise InputError(f"model {config.model_name}: {error}.") from error
    _check(architecture, config)
    return architecture, changed


def _check(model: Architecture, config: Config) -> None:
    if model.base_num_query_heads % model.base_num_kv_heads:
        raise InputError(
            f"base_num_query_heads ({model.base_num_query_heads}) must be a multiple of "
            f"base_num_kv_heads ({model.base_num_kv_heads})."
        )
    if FAMILIES[model.decoder_block].learned_positions:
        if model.max_position_embeddings is None:
            raise InputError(f"decoder_block={model.decoder_block} needs max_position_embeddings.")
    elif model.head_dim % 2 or model.rope_max_timescale is None:
        raise InputError(f"RoPE needs rope_max_timescale and an even head_dim (it is {model.head_dim}).")
    if model.max_position_embeddings and config.max_target_length > model.max_position_embeddings:
        raise InputError(
            f"max_target_length ({config.max_target_length}) is beyond the {model.max_position_embeddings} "
            f"positions of {config.model_name}. Lower it."
        )
