"""Times GPT-2's float32 generate step beside Transformers, and `post_process` on the default run.

    python tools/bench_decode.py [--rounds 3] [--batches 1 8]

Each measurement is a process of its own on the same cores, and the two sides take turns. Needs the `peers` extra.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time

MODEL, PROMPT_TOKENS, STEPS = "openai-community/gpt2", 32, 64


def ours(batch):
    import decode_prof

    with tempfile.TemporaryDirectory() as out:
        lengths = {"max_prefill_predict_length": PROMPT_TOKENS, "max_target_length": PROMPT_TOKENS + STEPS}
        keys = {"model_name": MODEL, "dtype": "float32", "per_device_batch_size": batch, "base_output_directory": out}
        return decode_prof.run("base.yml", keys | lengths).profile.phases["generate"].untraced_steps.median_us / 1e3


def transformers(batch):
    import torch
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32).eval()
    times = []
    with torch.inference_mode():
        output = model(torch.randint(model.config.vocab_size, (batch, PROMPT_TOKENS)), logits_to_keep=1)
        for _ in range(STEPS):
            start = time.perf_counter()
            output = model(output.logits[:, -1:].argmax(-1), past_key_values=output.past_key_values)
            times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e3


def post_process(_):
    """From the first hook's start, which is when the run record is final, to the second's."""
    import decode_prof

    with tempfile.TemporaryDirectory() as out:
        times = []
        hook = lambda folder: times.append(time.time() - (folder / "run.json").stat().st_mtime)  # noqa: E731
        decode_prof.run("base.yml", {"base_output_directory": out}, post_process=[hook])
        return times[0] * 1e3


def measure(function, batch):
    command = [sys.executable, __file__, "--measure", function.__name__, "--batches", str(batch)]
    return json.loads(subprocess.run(command, check=True, capture_output=True).stdout)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 8])
    parser.add_argument("--measure", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.measure:
        print(globals()[arguments.measure](arguments.batches[0]))
        return
    for batch in arguments.batches:
        rounds = [(measure(ours, batch), measure(transformers, batch)) for _ in range(arguments.rounds)]
        mine, theirs = map(statistics.median, zip(*rounds, strict=True))
        print(
            f"batch {batch}: decode_prof {mine:.1f} ms, Transformers {theirs:.1f} ms, {theirs / mine:.2f} times as fast"
        )
    hook_ms = statistics.median(measure(post_process, 1) for _ in range(arguments.rounds))
    print(f"post_process on the default run: {hook_ms:.0f} ms")


if __name__ == "__main__":
    main()
