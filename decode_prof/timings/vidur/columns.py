"""The names of the files and of their columns."""

from pathlib import Path

from decode_prof.config.schema import Architecture
from decode_prof.sheets import Sheet
from decode_prof.timings import ops

MLP, ATTENTION, OVERHEADS = "mlp.csv", "attention.csv", "cpu_overheads.csv"
# Two files that Vidur lacks. It would take a prefill of several sequences for that of one.
HEAD, BATCHED_ATTENTION = "head.csv", "attention_batched.csv"

MLP_OPS = {
    "emb": ops.EMBED,
    "input_layernorm": "attention_norm",
    "attn_pre_proj": "attention/qkv",
    "attn_rope": "attention/rope",
    "attn_post_proj": "attention/output",
    "post_attention_layernorm": "mlp_norm",
    "mlp_up_proj": "mlp/up",
    "mlp_act": "mlp/activation",
    "mlp_down_proj": "mlp/down",
}
SHARDS = ("num_tensor_parallel_workers", "tensor_parallel_degree", "num_workers")
_LANDMARKS = (*SHARDS, "time_stats.")


def opened(path: Path) -> Sheet:
    return Sheet(path, _LANDMARKS)


def shape(model: Architecture, file: str) -> dict[str, int]:
    heads, kv_heads, width = model.base_num_query_heads, model.base_num_kv_heads, model.base_emb_dim
    if file == HEAD:
        return {"n_embd": width, "vocab_size": model.vocab_size}
    if file != MLP:
        return {"n_embd": width, "n_q_head": heads, "n_kv_head": kv_heads}
    sizes = {"n_embd": width, "n_expanded_embd": model.mlp_dim, "vocab_size": model.vocab_size}
    return {"n_head": heads, "n_kv_head": kv_heads, **sizes, "use_gated_mlp": len(model.mlp_activations) > 1}


def is_time(name: str) -> bool:
    return name.startswith("time_stats.") or name.endswith(("_mean", "_median"))


def devices_of(sheet: Sheet) -> list[int]:
    return sheet.whole(next((name for name in SHARDS if name in sheet.header), SHARDS[sheet.path.name == OVERHEADS]))
