"""Runs a small model of every family in every setting, and checks the account of its generate step.

    python tools/coverage_matrix.py [--sample N]

Under 1% may be unattributed, every layer must have its own row, and every FLOP count must be known.
It exits 1 if a point fails. On CPU the whole matrix takes about 15 minutes.
"""

import argparse
import itertools
import logging
import os
import random
import sys
import tempfile

import decode_prof
from decode_prof.model.families import FAMILIES

LAYERS = 3
MODEL = {
    "base_num_decoder_layers": LAYERS,
    "base_emb_dim": 256,
    "base_mlp_dim": 512,
    "head_dim": 32,
    "vocab_size": 2048,
    "max_prefill_predict_length": 16,
    "max_target_length": 24,
}
EXTRAS = {
    "gpt2": {"base_num_kv_heads": 8, "mlp_activations": ["gelu"], "max_position_embeddings": 64},
    "mixtral": {"num_experts": 4, "num_experts_per_tok": 2},
    "qwen3_moe": {"num_experts": 8, "num_experts_per_tok": 2},
}
TYPES = [{"dtype": "float32"}, {"dtype": "bfloat16"}, {"dtype": "float16"}]
TYPES += [{"dtype": "bfloat16", "quantization": "int8", "quantize_kvcache": True}]


def points():
    for family, types, batch, scan, shards in itertools.product(FAMILIES, TYPES, (1, 8), (False, True), (1, 2)):
        mesh = {"ici_tensor_parallelism": shards, "per_device_batch_size": batch / shards}
        yield {"decoder_block": family, **types, "scan_layers": scan, **mesh}


def check(point):
    """The unattributed percentage, and what is wrong."""
    with tempfile.TemporaryDirectory() as out:
        keys = MODEL | EXTRAS.get(point["decoder_block"], {}) | point | {"base_output_directory": out}
        profile = decode_prof.run("base.yml", keys).profile
    roots = {row.scope: row for row in profile.layers if row.phase == "generate" and row.depth == 0}
    lacking = roots.pop("[unattributed]").percent
    del roots["[idle]"]
    faults = ["1% or more is unattributed"] * (lacking >= 1)
    if set(roots) != {"embed", "final_norm", "lm_head", "sample", *(f"layer_{index}" for index in range(LAYERS))}:
        faults.append(f"the roots are {sorted(roots)}")
    return lacking, faults + [f"{scope} has no FLOP count" for scope, row in roots.items() if row.flops is None]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--sample", type=int, metavar="N", help="only N points, the same ones each time")
    chosen, size = list(points()), parser.parse_args().sample
    os.environ.setdefault("JAX_NUM_CPU_DEVICES", "2")
    logging.disable(logging.WARNING)
    results = []
    for point in random.Random(0).sample(chosen, size) if size else chosen:
        results.append(result := check(point))
        print("FAILED" if result[1] else "ok", f"{result[0]:.2f}%", *point.values(), *result[1], flush=True)
    failed = sum(bool(faults) for _, faults in results)
    print(f"{len(results)} points, {failed} failed; at most {max(results)[0]:.2f}% unattributed")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
