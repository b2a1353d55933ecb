"""Translates a Hugging Face `config.json` into our model keys, and refuses what the decoder would get wrong."""

from typing import Any

from decode_prof.errors import InputError

_ACTIVATIONS = {"silu": "silu", "relu": "relu", "gelu": "gelu_exact", "gelu_new": "gelu", "gelu_pytorch_tanh": "gelu"}
# Settings that change the maths, each with the one value that the decoder implements.
_FIXED = {
    "quantization_config": None,
    "attention_bias": False,
    "mlp_bias": False,
    "add_cross_attention": False,
    "scale_attn_weights": True,
    "scale_attn_by_inverse_layer_idx": False,
}


def model_keys(config: dict[str, Any], where: str) -> dict[str, object]:
    translate = _MODEL_TYPES.get(str(config.get("model_type")))
    if translate is None:
        raise InputError(f"{where}: model_type {config.get('model_type')!r} is not one of {', '.join(_MODEL_TYPES)}.")
    for key, supported in _FIXED.items():
        if config.get(key, supported) != supported:
            raise InputError(f"{where}: {key}={config[key]} is not supported.")
    try:
        return translate(config)
    except KeyError as error:
        raise InputError(f"{where}: {error} is missing.") from error
    except (NotImplementedError, TypeError, ZeroDivisionError) as error:
        raise InputError(f"{where}: {error} is not supported.") from error


def end_tokens(config: dict[str, Any]) -> frozenset[int]:
    tokens = config.get("eos_token_id")
    return frozenset(token for token in (tokens if isinstance(tokens, list) else [tokens]) if isinstance(token, int))


def _activation(name: str) -> str:
    if name not in _ACTIVATIONS:
        raise NotImplementedError(f"the activation {name!r}")
    return _ACTIVATIONS[name]


def _gpt2(config: dict[str, Any]) -> dict[str, object]:
    return {
        "decoder_block": "gpt2",
        "base_num_decoder_layers": config["n_layer"],
        "base_emb_dim": config["n_embd"],
        "base_mlp_dim": config.get("n_inner") or 4 * config["n_embd"],
        "base_num_query_heads": config["n_head"],
        "base_num_kv_heads": config["n_head"],
        "head_dim": config["n_embd"] // config["n_head"],
        "vocab_size": config["vocab_size"],
        "mlp_activations": [_activation(config.get("activation_function", "gelu_new"))],
        "logits_via_embedding": config.get("tie_word_embeddings", True),
        "normalization_layer_epsilon": config.get("layer_norm_epsilon", 1e-5),
        "max_position_embeddings": config["n_positions"],
    }


def _llama(config: dict[str, Any]) -> dict[str, object]:
    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    if (rope_type := rope.get("rope_type", rope.get("type", "default"))) != "default":
        raise NotImplementedError(f"the RoPE type {rope_type!r}")
    heads = config["num_attention_heads"]
    return {
        "decoder_block": "llama2",
        "base_num_decoder_layers": config["num_hidden_layers"],
        "base_emb_dim": config["hidden_size"],
        "base_mlp_dim": config["intermediate_size"],
        "base_num_query_heads": heads,
        "base_num_kv_heads": config.get("num_key_value_heads") or heads,
        "head_dim": config.get("head_dim") or config["hidden_size"] // heads,
        "vocab_size": config["vocab_size"],
        "mlp_activations": [_activation(config.get("hidden_act", "silu")), "linear"],
        "logits_via_embedding": config.get("tie_word_embeddings", False),
        "normalization_layer_epsilon": config.get("rms_norm_eps", 1e-6),
        "rope_max_timescale": rope.get("rope_theta", config.get("rope_theta", 10000)),
        "max_position_embeddings": config.get("max_position_embeddings"),
    }


_MODEL_TYPES = {"gpt2": _gpt2, "llama": _llama}
