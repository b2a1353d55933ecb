"""llama.cpp as a peer for bench_decode.py, on a GGUF file of random weights in a preset's shape."""

import json
import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np


def _shapes(a):
    """(outputs, inputs) for each matrix and (size,) for each vector, by llama.cpp's names."""
    width, mlp, kv = a.base_emb_dim, a.base_mlp_dim, a.base_num_kv_heads * a.head_dim
    heads, gpt2 = a.base_num_query_heads * a.head_dim, a.decoder_block == "gpt2"
    block = {"attn_norm": (width,), "ffn_norm": (width,), "attn_output": (width, heads)}
    block |= {"ffn_up": (mlp, width), "ffn_down": (width, mlp)}
    if gpt2:
        block["attn_qkv"] = (3 * width, width)
    else:
        block |= {"attn_q": (heads, width), "attn_k": (kv, width), "attn_v": (kv, width), "ffn_gate": (mlp, width)}
    modules = {f"blk.{i}.{name}": shape for i in range(a.base_num_decoder_layers) for name, shape in block.items()}
    modules["output_norm"] = (width,)
    shapes = {f"{name}.weight": shape for name, shape in modules.items()} | {"token_embd.weight": (a.vocab_size, width)}
    if not a.logits_via_embedding:
        shapes["output.weight"] = (a.vocab_size, width)
    if gpt2:
        shapes |= {f"{name}.bias": shape[:1] for name, shape in modules.items()}
        shapes["position_embd.weight"] = (a.max_position_embeddings, width)
    return shapes


def _write(path, a, dtype):
    import gguf

    writer = gguf.GGUFWriter(path, "gpt2" if a.decoder_block == "gpt2" else "llama")
    writer.add_block_count(a.base_num_decoder_layers)
    writer.add_context_length(a.max_position_embeddings)
    writer.add_embedding_length(a.base_emb_dim)
    writer.add_feed_forward_length(a.base_mlp_dim)
    writer.add_head_count(a.base_num_query_heads)
    writer.add_head_count_kv(a.base_num_kv_heads)
    writer.add_layer_norm_eps(a.normalization_layer_epsilon)
    writer.add_layer_norm_rms_eps(a.normalization_layer_epsilon)
    writer.add_vocab_size(a.vocab_size)
    writer.add_tokenizer_model("none")
    stored = gguf.GGMLQuantizationType[{"float32": "F32", "bfloat16": "BF16", "float16": "F16", "int8": "Q8_0"}[dtype]]
    random = np.random.default_rng(0)
    for name, shape in _shapes(a).items():
        rows = random.standard_normal((64, shape[-1]), np.float32) * 0.02
        if len(shape) == 1 or name.startswith("position"):
            writer.add_tensor(name, np.resize(rows, shape))
        else:
            rows = gguf.quantize(rows, stored)
            writer.add_tensor(name, np.resize(rows, (shape[0], rows.shape[1])), raw_dtype=stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _run(program, model, *options):
    command = [program, "-m", model, "-t", os.cpu_count(), *options]
    output = subprocess.run(list(map(str, command)), check=True, capture_output=True, text=True).stdout
    return [json.loads(line) for line in output.splitlines() if line.startswith("{")]


def time_llama_cpp(folder, architecture, dtype, batches, caches, prefill_tokens, steps):
    """Milliseconds by batch, and then by cache length or "prefill". llama-bench runs only one sequence."""
    results = {}
    with tempfile.TemporaryDirectory() as scratch:
        _write(model := Path(scratch, "model.gguf"), architecture, dtype)
        depths = ",".join(str(cache - steps) for cache in caches)
        for batch in batches:
            if batch == 1:
                bench = folder / "llama-bench", model, "-r", 1, "-o", "jsonl"
                times = [row["avg_ns"] / 1e6 / steps for row in _run(*bench, "-p", 0, "-n", steps, "-d", depths)]
                times.append(_run(*bench, "-p", prefill_tokens, "-n", 0)[0]["avg_ns"] / 1e6)
            else:
                bench = folder / "llama-batched-bench", model, "--output-format", "jsonl", "-npl", batch
                bench += "-c", batch * (max(caches) + 256)
                # The shared prompt is computed once and then copied into each sequence's cache.
                times = [row["t_tg"] * 1e3 / steps for row in _run(*bench, "-pps", "-npp", depths, "-ntg", steps)]
                times.append(_run(*bench, "-npp", prefill_tokens // batch, "-ntg", 1)[0]["t_pp"] * 1e3)
            results[batch] = dict(zip([*map(str, caches), "prefill"], times, strict=True))
    return results
