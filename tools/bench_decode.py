"""Times generate and prefill beside Transformers and llama.cpp, and against the memory's bandwidth.

    python tools/bench_decode.py [--models gpt2-124m] [--dtypes float32] [--batches 1 8] [--llama-bin DIR] [--cuda]

All three get random weights in a preset's shape, and take turns on the same cores, each in a process of its own.
Prefill takes in 192 tokens, split among the batch. Needs the `peers` extra; without --llama-bin, llama.cpp is left out.
"""

import argparse
import functools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
from llama_cpp_peer import time_llama_cpp

from decode_prof.config.load import load
from decode_prof.model.source import resolve

PREFILL_TOKENS, STEPS = 192, 8


def architecture(model):
    return resolve(load("base.yml", {"model_name": model})).architecture


def median_ms(step, count):
    times = []
    for _ in range(count):
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e3


def ours(model, dtype, batch, caches):
    """Plain attention reads the whole cache whether it is filled or not, so its length is all that counts."""
    from decode_prof.engine.build import Plan

    keys = {"model_name": model, "per_device_batch_size": batch, "max_prefill_predict_length": PREFILL_TOKENS // batch}
    keys |= {"dtype": "bfloat16", "quantization": "int8"} if dtype == "int8" else {"dtype": dtype}
    result = {}
    for cache in caches:
        config = load("base.yml", keys | {"max_target_length": cache})
        plan = Plan(config, resolve(config), [])
        engine = plan.engine()
        if "prefill" not in result:
            result["prefill"] = median_ms(lambda engine=engine: engine.prefill().block_until_ready(), 1)
        result[cache] = median_ms(lambda engine=engine: engine.generate().block_until_ready(), STEPS)
        del engine
    return result | {"weight_bytes": plan.workload.weight_bytes}


def transformers(model, dtype, batch, caches, device):
    import torch
    import transformers

    warnings.simplefilter("ignore", FutureWarning)
    a, dtype = architecture(model), getattr(torch, dtype)
    if a.decoder_block == "gpt2":
        config = transformers.GPT2Config(
            n_embd=a.base_emb_dim, n_layer=a.base_num_decoder_layers, n_head=a.base_num_kv_heads
        )
    else:
        config = transformers.LlamaConfig(
            vocab_size=a.vocab_size, hidden_size=a.base_emb_dim, intermediate_size=a.base_mlp_dim, head_dim=a.head_dim,
            num_hidden_layers=a.base_num_decoder_layers, num_attention_heads=a.base_num_query_heads,
            num_key_value_heads=a.base_num_kv_heads, tie_word_embeddings=a.logits_via_embedding,
        )  # fmt: skip
    with torch.device("meta"):
        network = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype).eval()
    network.to_empty(device=device).tie_weights()
    with torch.inference_mode(), torch.device(device):
        for tensor in (*network.parameters(), *network.buffers()):
            tensor.data.copy_(torch.randn(tensor.shape[-1:]) * 0.02)  # broadcast, which is quicker than drawing all
        prompt, token = (torch.zeros((batch, length), dtype=torch.long) for length in (PREFILL_TOKENS // batch, 1))
        network(token)
        prefill = functools.partial(median_ms, lambda: network(prompt, logits_to_keep=1).logits.argmax(-1).cpu(), 1)
        result = {
            "prefill": first if (first := prefill()) > 5000 else prefill()
        }  # warm, unless that is lost in the time
        for length in caches:
            cache, past = (
                transformers.DynamicCache(),
                torch.randn(batch, a.base_num_kv_heads, length - STEPS, a.head_dim),
            )
            for layer in range(a.base_num_decoder_layers):
                cache.update(past.to(dtype), past.to(dtype), layer)
            result[length] = median_ms(
                lambda cache=cache: network(token, past_key_values=cache).logits.argmax(-1).cpu(), STEPS
            )
    return result


def bandwidth(device):
    """GB/s of OpenBLAS's or cuBLAS's matrix-vector product, on a matrix far larger than the caches."""
    if device == "cpu":
        matrix, vector = np.ones((1 << 15, 1 << 13), np.float32), np.ones(1 << 13, np.float32)
        return matrix.nbytes / median_ms(lambda: matrix @ vector, 9) / 1e6
    import torch

    matrix, vector = torch.ones(1 << 18, 1 << 13, device=device), torch.ones(1 << 13, device=device)
    return matrix.nbytes / median_ms(lambda: (matrix @ vector)[0].item(), 9) / 1e6


def post_process():
    """Milliseconds from the run record's last write to the end of the built-in hook."""
    import decode_prof

    times = []

    def hook(folder):
        times.append(time.time() - (folder / "run.json").stat().st_mtime)

    with tempfile.TemporaryDirectory() as out:
        decode_prof.run("base.yml", {"base_output_directory": out}, post_process=[hook])
    return times[0] * 1e3


def apart(function, *arguments):
    command = [sys.executable, __file__, "--call", json.dumps([function.__name__, *arguments])]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def compare(model, dtype, arguments, gb_per_s):
    """Prints a row for each batch, and yields our speed over that of Transformers where a target applies."""
    caches, batches = arguments.caches, arguments.batches
    llama = {}
    if arguments.llama_bin:
        llama = time_llama_cpp(arguments.llama_bin, architecture(model), dtype, batches, caches, PREFILL_TOKENS, STEPS)
    for batch in batches:
        mine = apart(ours, model, dtype, batch, caches)
        torch = apart(transformers, model, dtype, batch, caches, arguments.device) if dtype != "int8" else {}
        cells = [
            " / ".join(
                f"{side[what]:.{int(side[what] < 10)}f}" if what in side else "-"
                for side in (mine, torch, llama.get(batch, {}))
            )
            for what in (*map(str, caches), "prefill")
        ]
        used = mine["weight_bytes"] / mine[str(caches[0])] / 1e6 / gb_per_s
        print(f"| {model} | {dtype} | {batch} | {' | '.join(cells)} | {used:.0%} |", flush=True)
        if dtype == "float32" or (dtype, batch) == ("bfloat16", 1):
            yield from (torch[str(cache)] / mine[str(cache)] for cache in caches)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--models", nargs="+", default=["gpt2-124m", "llama3.2-1b"])
    parser.add_argument("--dtypes", nargs="+", default=["float32", "bfloat16", "int8"])
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 6, 32])
    parser.add_argument("--caches", type=int, nargs="+", default=[256, 1024])
    parser.add_argument("--llama-bin", type=Path, help="the folder with llama-bench and llama-batched-bench")
    parser.add_argument("--cuda", dest="device", action="store_const", const="cuda", default="cpu")
    parser.add_argument("--call", type=json.loads, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.call:
        print(json.dumps(globals()[arguments.call[0]](*arguments.call[1:])))
        return
    os.environ["JAX_PLATFORMS"] = arguments.device
    gb_per_s = apart(bandwidth, arguments.device)
    print(f"Bandwidth: {gb_per_s:.1f} GB/s. post_process on the default run: {apart(post_process):.0f} ms")
    print("Milliseconds for decode_prof / Transformers / llama.cpp:")
    print(
        "| Model | Weights | Batch |",
        *(f"Step, cache {cache} |" for cache in arguments.caches),
        "Prefill | Bandwidth |",
    )
    ratios = [
        r
        for model in arguments.models
        for dtype in arguments.dtypes
        for r in compare(model, dtype, arguments, gb_per_s)
    ]
    if ratios:
        print(
            "Generate against Transformers, in float32 and in bfloat16 at batch 1: "
            f"{statistics.geometric_mean(ratios):.2f} times as fast in the geometric mean, {min(ratios):.2f} at worst"
        )


if __name__ == "__main__":
    main()
