"""Which tensors of a checkpoint make each of our weights."""

import re

from decode_prof.config.schema import Architecture

# Our module or weight, and the modules that are stacked to make it.
_GPT2 = {
    "embed/kernel": "wte",
    "embed/positions": "wpe",
    "attention_norm": "ln_1",
    "attention/qkv": "attn.c_attn",
    "attention/output": "attn.c_proj",
    "mlp_norm": "ln_2",
    "mlp/up": "mlp.c_fc",
    "mlp/down": "mlp.c_proj",
    "final_norm": "ln_f",
    "lm_head": "lm_head",
}
_LLAMA = {
    "embed/kernel": "embed_tokens",
    "attention_norm": "input_layernorm",
    "attention/qkv": "self_attn.q_proj self_attn.k_proj self_attn.v_proj",
    "attention/q_norm": "self_attn.q_norm",
    "attention/k_norm": "self_attn.k_norm",
    "attention/output": "self_attn.o_proj",
    "mlp_norm": "post_attention_layernorm",
    "mlp/up": "mlp.gate_proj mlp.up_proj",
    "mlp/down": "mlp.down_proj",
    "final_norm": "norm",
    "lm_head": "lm_head",
}
_GEMMA = _LLAMA | {
    "post_attention_norm": "post_attention_layernorm",
    "mlp_norm": "pre_feedforward_layernorm",
    "post_mlp_norm": "post_feedforward_layernorm",
}
_MODULES = {
    "gpt2": _GPT2,
    "gemma2": _GEMMA,
    "gemma3": _GEMMA,
    "mixtral": _LLAMA
    | {
        "mlp/router": "block_sparse_moe.gate",
        "mlp/up": "block_sparse_moe.experts.{}.w1 block_sparse_moe.experts.{}.w3",
        "mlp/down": "block_sparse_moe.experts.{}.w2",
    },
    "qwen3_moe": _LLAMA
    | {
        "mlp/router": "mlp.gate",
        "mlp/up": "mlp.experts.{}.gate_proj mlp.experts.{}.up_proj",
        "mlp/down": "mlp.experts.{}.down_proj",
    },
}
TRANSPOSED = re.compile(r"\.c_\w+\.weight")  # GPT-2's projections are [inputs, outputs]
# What a checkpoint may hold that a text decoder does not use: masks and tables, a tied head's copy, a vision tower.
UNUSED = re.compile(r"attn\.(masked_)?bias$|inv_freq$|^lm_head\.weight$|^(vision_tower|multi_modal_projector)\.")


def bare(name: str) -> str:
    """Without the wrappers that Transformers puts around a decoder."""
    return re.sub(r"^((transformer|model|language_model)\.)+", "", name)


def tensors(model: Architecture, path: str) -> list[str]:
    """Their rows, one tensor after another, are the weight's."""
    table = _MODULES.get(model.decoder_block, _LLAMA)
    layer, path = re.findall(r"^(?:layer_(\d+)/)?(.*)", path)[0]
    prefix = f"{'h' if model.decoder_block == 'gpt2' else 'layers'}.{layer}." if layer else ""
    modules = table.get(path) or table[path.rpartition("/")[0]]
    return [
        f"{prefix}{module.format(expert)}.{'bias' if path.endswith('bias') else 'weight'}"
        for expert in range(model.num_experts if "{}" in modules else 1)
        for module in modules.split()
    ]
