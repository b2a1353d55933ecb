"""Resolves `model_name` to an architecture and a place to get weights from, without loading any."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from decode_prof.config import files, maxtext
from decode_prof.config.schema import MODEL_KEYS, Architecture, Config
from decode_prof.config.values import typed
from decode_prof.errors import InputError
from decode_prof.model import hf_config
from decode_prof.model.families import FAMILIES
from decode_prof.model.hub import PRESETS, Repository

_SHAPE = {"base_num_decoder_layers", "base_emb_dim", "base_mlp_dim", "base_num_query_heads", "vocab_size"}


@dataclass(frozen=True)
class ModelSource:
    name: str  # finds the model again from any working directory
    label: str  # for people and folder names
    architecture: Architecture
    changed: dict[str, object]  # the keys in which the config departs from the named model
    checkpoint: Repository | None = None  # None: random weights, and bytes as tokens
    end_tokens: frozenset[int] = frozenset()


def resolve(config: Config, known: Mapping[str, Architecture] | None = None) -> ModelSource:
    """`known` has the shapes of Hugging Face ids that need not be fetched, for random weights."""
    name = config.model_name
    preset = next((path for path in PRESETS.glob("*.yml") if path.stem == name), None)
    if name.endswith((".yml", ".yaml")):
        preset = files.find(name)
        name = str(preset.resolve())
    if preset:
        architecture, changed = _architecture(maxtext.without_foreign_keys(files.read(preset)), config)
        whole_model = "decoder_block" in changed or changed.keys() >= _SHAPE  # such as from a MaxText model file
        label = f"custom-{architecture.decoder_block}" if whole_model else preset.stem
        return ModelSource(name, label, architecture, {} if whole_model else changed)
    repository = Repository.named(name)
    if known and name in known and not repository.local:
        return ModelSource(name, name, *_architecture(msgspec.structs.asdict(known[name]), config))
    label = Path(repository.name).name if repository.local else name
    hf = repository.read_json("config.json", "model_name takes a checkpoint as Transformers saves it.")
    where = f"config.json of {name}"
    supplied = {key: typed(key, value, where) for key, value in hf_config.model_keys(hf, where).items()}
    architecture, changed = _architecture(supplied, config)
    if config.random_weights:
        return ModelSource(repository.name, label, architecture, changed)
    for key, value in changed.items():
        raise InputError(f"{key}={value} differs from the checkpoint. Drop it, or set random_weights=true.")
    return ModelSource(repository.name, label, architecture, changed, repository, hf_config.end_tokens(hf))


def _architecture(supplied: dict[str, object], config: Config) -> tuple[Architecture, dict[str, object]]:
    supplied = {key: value for key, value in supplied.items() if key in MODEL_KEYS and value is not None}
    named = _completed(supplied, config)
    changed = {key: value for key, value in config.model_keys.items() if value != getattr(named, key)}
    architecture = _completed(supplied | config.model_keys, config)
    _check(architecture, config)
    return architecture, changed


def _completed(keys: dict[str, Any], config: Config) -> Architecture:
    usual = FAMILIES[keys["decoder_block"]].usual if "decoder_block" in keys else {}
    try:
        return msgspec.convert(usual | keys, Architecture)
    except msgspec.ValidationError as error:
        raise InputError(f"model {config.model_name}: {error}.") from error


def _check(model: Architecture, config: Config) -> None:
    if model.base_num_query_heads % model.base_num_kv_heads:
        raise InputError(
            f"base_num_query_heads ({model.base_num_query_heads}) must be a multiple of "
            f"base_num_kv_heads ({model.base_num_kv_heads})."
        )
    if FAMILIES[model.decoder_block].learned_positions:
        if model.max_position_embeddings is None:
            raise InputError(f"decoder_block={model.decoder_block} needs max_position_embeddings.")
    elif model.head_dim % 2:
        raise InputError(f"RoPE needs an even head_dim, not {model.head_dim}.")
    if model.num_experts_per_tok > model.num_experts:
        raise InputError(
            f"num_experts_per_tok ({model.num_experts_per_tok}) exceeds num_experts ({model.num_experts})."
        )
    if model.num_experts > 1 and model.mlp_bias:
        raise InputError("mlp_bias is not supported with num_experts above 1.")
    if model.max_position_embeddings and config.max_target_length > model.max_position_embeddings:
        raise InputError(
            f"max_target_length ({config.max_target_length}) is beyond the {model.max_position_embeddings} "
            f"positions of {config.model_name}. Lower it."
        )
