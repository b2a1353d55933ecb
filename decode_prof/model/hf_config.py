"""Translates a Hugging Face `config.json` into our model keys, and refuses what the decoder would get wrong."""

from typing import Any

from decode_prof.errors import InputError

_Json = dict[str, Any]

_ACTIVATIONS = {"silu": "silu", "relu": "relu", "gelu": "gelu_exact", "gelu_new": "gelu", "gelu_pytorch_tanh": "gelu"}
_LAYER_TYPES = {"sliding_attention": "local", "full_attention": "global"}
# Settings that change the maths, each with the one value that the decoder implements.
_FIXED: _Json = {
    "quantization_config": None,
    "add_cross_attention": False,
    "scale_attn_weights": True,
    "scale_attn_by_inverse_layer_idx": False,
    "use_bidirectional_attention": False,
    "partial_rotary_factor": 1,
    "decoder_sparse_step": 1,
    "mlp_only_layers": [],
}
_QWEN: _Json = {"num_key_value_heads": 32, "sliding_window": 4096, "max_window_layers": 28}
_GEMMA: _Json = {
    "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "query_pre_attn_scalar": 256,
    "sliding_window": 4096, "tie_word_embeddings": True, "hidden_activation": "gelu_pytorch_tanh",
}  # fmt: skip
# For each model_type: our decoder_block, and what Transformers assumes where the file is silent.
_MODEL_TYPES: dict[str, tuple[str, _Json]] = {
    "gpt2": ("gpt2", {}),
    "llama": ("llama2", {}),
    "mistral": ("mistral", {"num_key_value_heads": 8, "sliding_window": 4096}),
    "mixtral": ("mixtral", {"num_key_value_heads": 8, "rms_norm_eps": 1e-5, "rope_theta": 1e6}),
    "qwen2": ("qwen2", _QWEN),
    "qwen3": ("qwen3", _QWEN | {"head_dim": 128}),
    "qwen3_moe": ("qwen3_moe", _QWEN | {"num_key_value_heads": 4}),
    "gemma2": ("gemma2", _GEMMA | {"attn_logit_softcapping": 50, "final_logit_softcapping": 30}),
    "gemma3_text": ("gemma3", _GEMMA | {"vocab_size": 262208, "rope_theta": 1e6, "max_position_embeddings": 131072}),
}


def model_keys(config: _Json, where: str) -> dict[str, object]:
    if config.get("model_type") == "gemma3" and isinstance(config.get("text_config"), dict):
        config = config | config["text_config"] | {"model_type": "gemma3_text"}  # the vision tower is left out
    if (model_type := str(config.get("model_type"))) not in _MODEL_TYPES:
        raise InputError(f"{where}: model_type {model_type!r} is not one of {', '.join(_MODEL_TYPES)}.")
    for key, supported in _FIXED.items():
        if config.get(key) not in (supported, None):
            raise InputError(f"{where}: {key}={config[key]} is not supported.")
    for name in config.get("architectures") or ():
        if not str(name).endswith(("CausalLM", "LMHeadModel", "ConditionalGeneration")):
            raise InputError(f"{where}: the architecture {name} does not generate text.")
    block, assumed = _MODEL_TYPES[model_type]
    try:
        keys = _gpt2(config) if block == "gpt2" else _modern(assumed | config, block)
    except KeyError as error:
        raise InputError(f"{where}: {error} is missing.") from error
    except (NotImplementedError, TypeError, AttributeError, ZeroDivisionError) as error:
        raise InputError(f"{where}: {error} is not supported.") from error
    return {"decoder_block": block, **keys}


def end_tokens(config: _Json) -> frozenset[int]:
    tokens = config.get("eos_token_id")
    return frozenset(token for token in (tokens if isinstance(tokens, list) else [tokens]) if isinstance(token, int))


def _lookup(table: dict[str, str], name: str) -> str:
    if name not in table:
        raise NotImplementedError(repr(name))
    return table[name]


def _gpt2(config: _Json) -> _Json:
    return {
        "base_num_decoder_layers": config["n_layer"],
        "base_emb_dim": config["n_embd"],
        "base_mlp_dim": config.get("n_inner") or 4 * config["n_embd"],
        "base_num_query_heads": config["n_head"],
        "base_num_kv_heads": config["n_head"],
        "head_dim": config["n_embd"] // config["n_head"],
        "vocab_size": config["vocab_size"],
        "mlp_activations": [_lookup(_ACTIVATIONS, config.get("activation_function", "gelu_new"))],
        "logits_via_embedding": config.get("tie_word_embeddings", True),
        "normalization_layer_epsilon": config.get("layer_norm_epsilon", 1e-5),
        "max_position_embeddings": config["n_positions"],
    }


def _modern(config: _Json, block: str) -> _Json:
    """A key that a family's model in Transformers never reads is not read here either."""
    heads, gemma = config["num_attention_heads"], block.startswith("gemma")
    activation = (config["hidden_activation"] or "gelu_pytorch_tanh") if gemma else config.get("hidden_act", "silu")
    keys = {
        "base_num_decoder_layers": config["num_hidden_layers"],
        "base_emb_dim": config["hidden_size"],
        "base_mlp_dim": config["intermediate_size"],
        "base_num_query_heads": heads,
        "base_num_kv_heads": config.get("num_key_value_heads") or heads,
        "head_dim": config.get("head_dim") or config["hidden_size"] // heads,
        "vocab_size": config["vocab_size"],
        "mlp_activations": [_lookup(_ACTIVATIONS, activation), "linear"],
        "logits_via_embedding": config.get("tie_word_embeddings", False),
        "normalization_layer_epsilon": config.get("rms_norm_eps", 1e-6),
        "max_position_embeddings": config.get("max_position_embeddings"),
        "attention_bias": None if block in ("mistral", "mixtral", "qwen2") else config.get("attention_bias"),
        "mlp_bias": config.get("mlp_bias") if block == "llama2" else None,
        "query_pre_attn_scalar": config["query_pre_attn_scalar"] if gemma else None,
        "attn_logits_soft_cap": config["attn_logit_softcapping"] if block == "gemma2" else None,
        "final_logits_soft_cap": config.get("final_logit_softcapping") if gemma else None,
    }
    if block in ("mixtral", "qwen3_moe"):
        keys["num_experts"] = config.get("num_experts") or config["num_local_experts"]
        keys["num_experts_per_tok"] = config["num_experts_per_tok"]
        keys["base_moe_mlp_dim"] = config.get("moe_intermediate_size")
        keys["norm_topk_prob"] = block == "mixtral" or config.get("norm_topk_prob", False)
    return keys | _window(config, block) | _rope(config)


def _window(config: _Json, block: str) -> _Json:
    if block == "llama2" or (block.startswith("qwen") and not config.get("use_sliding_window")):
        return {}
    pattern = None
    if config.get("layer_types") and block not in ("mistral", "mixtral", "qwen3_moe"):
        pattern = [_lookup(_LAYER_TYPES, kind) for kind in config["layer_types"]]
    elif block in ("qwen2", "qwen3"):
        pattern = ["global" if i < config["max_window_layers"] else "local" for i in range(config["num_hidden_layers"])]
    elif block == "gemma3" and (period := config.get("sliding_window_pattern")):
        pattern = ["local"] * (period - 1) + ["global"]
    return {"sliding_window_size": config.get("sliding_window"), "sliding_window_pattern": pattern}


def _rope(config: _Json) -> _Json:
    """Transformers 5 keeps all of it in `rope_parameters`; earlier versions use `rope_theta` and `rope_scaling`."""
    rope = config.get("rope_parameters") or {}
    local = rope.get("sliding_attention") or {"rope_theta": config.get("rope_local_base_freq")}
    rope = (rope.get("full_attention") or rope) | (config.get("rope_scaling") or {})
    kind = rope.get("rope_type", rope.get("type", "default"))
    if kind not in ("default", "linear", "llama3") or local.get("rope_type", "default") != "default":
        raise NotImplementedError(f"RoPE of the type {kind!r} (for local layers, {local.get('rope_type', kind)!r})")
    if rope.get("partial_rotary_factor", 1) != 1:
        raise NotImplementedError("partial_rotary_factor")
    keys = {"rope_max_timescale": rope.get("rope_theta", config.get("rope_theta"))}
    keys["local_rope_max_timescale"] = local.get("rope_theta")
    if kind == "linear":
        keys["rope_linear_scaling_factor"] = rope["factor"]
    if kind == "llama3":
        keys |= {"rope_type": "llama3.1", "rope_scaling_factor": rope["factor"]}
        keys |= {f"rope_{name}": rope[name] for name in ("low_freq_factor", "high_freq_factor")}
        keys["original_max_position_embeddings"] = rope["original_max_position_embeddings"]
    return keys
