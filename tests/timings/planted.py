"""Tables in Vidur's form, written by hand from formulas, as a user would bring them."""

from decode_prof.config.load import load
from decode_prof.model.source import resolve

# Milliseconds for each token, for one layer.
RATES = {
    "emb": 0.001, "input_layernorm": 0.002, "attn_pre_proj": 0.03, "attn_rope": 0.004, "attn_post_proj": 0.01,
    "post_attention_layernorm": 0.003, "mlp_up_proj": 0.06, "mlp_act": 0.005, "mlp_down_proj": 0.04, "add": 0.0015,
}  # fmt: skip
SAVE = 0.0007
PER_TOKEN = sum(RATES.values()) - RATES["emb"] + SAVE


def decode_ms(batch, context):
    return 1e-4 * batch * context


def prefill_ms(chunk, context):
    return 2e-5 * chunk * context


def all_reduce_ms(size):
    return 1e-6 * size


def write(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    lines = [list(rows[0]), *(row.values() for row in rows)]
    path.write_text("".join(",".join(map(str, line)) + "\n" for line in lines))


def stats(**medians):
    return {f"time_stats.{op}.{name}": ms for op, ms in medians.items() for name in ("mean", "median")}


def bring(base, device="h100", folder="meta-llama/Llama-2-7b-hf", preset="llama2-7b", vocabulary=32768):
    model = resolve(load("base.yml", {"model_name": preset})).architecture
    heads, shared = model.base_num_query_heads, {"n_kv_head": model.base_num_kv_heads, "n_embd": model.base_emb_dim}
    mlp, attention = [], []
    for shards in (1, 2):
        shape = {"n_head": heads, **shared, "n_expanded_embd": model.mlp_dim, "vocab_size": vocabulary}
        for tokens in (4096, 4096, 1000, 64, 8, 1):
            times = stats(**{op: round(rate * tokens / shards, 9) for op, rate in RATES.items()})
            mlp.append(
                times | shape | {"use_gated_mlp": True, "num_tokens": tokens, "num_tensor_parallel_workers": shards}
            )
        decodes = [(batch, 0, cached) for batch in (1, 8, 128) for cached in (31, 255, 4095)]
        for batch, chunk, cached in decodes + [(1, n, turn * n) for n in (32, 256, 1024) for turn in (0, 1, 7)]:
            times = stats(
                attn_kv_cache_save=round(SAVE * max(batch, chunk) / shards, 9),
                attn_prefill=prefill_ms(chunk, chunk + cached) / shards if chunk else "",
                attn_decode="" if chunk else decode_ms(batch, cached + 1) / shards,
            )
            sizes = {"batch_size": batch, "prefill_chunk_size": chunk, "kv_cache_size": cached, "is_prefill": chunk > 0}
            attention.append(times | shared | {"n_q_head": heads, "num_tensor_parallel_workers": shards} | sizes)
    write(base / "compute" / device / folder / "mlp.csv", mlp)
    write(base / "compute" / device / folder / "attention.csv", attention)
    network = [
        {"": 0}
        | stats(all_reduce=all_reduce_ms(size) * slower)
        | {"num_workers": 2, "size": size, "devices_per_node": n}
        for size in (2048, 1 << 20, 1 << 28)
        for n, slower in ((2, 1), (1, 9))
    ]
    write(base / "network" / f"{device}_dgx" / "all_reduce.csv", network)
    return base / "compute" / device / folder
