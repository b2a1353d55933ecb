"""Measures the gate of `diff`: its false alarms on equal runs, and its catches of a slowdown planted in one layer.

    python tools/bench_diff.py FOLDER [--equal 40] [--planted 25:20 ...]

Each run is a process of the default job. In every second pair, one run or both have other work beside them.
Runs that are in FOLDER already are used again. The defaults take about 8 minutes.
"""

import argparse
import contextlib
import random
import statistics
import subprocess
import sys
from pathlib import Path

from bench_analyze import measure

import decode_prof

# The layer multiplies by one of its matrices so many more times.
JOB = """
import itertools, sys, jax, jax.numpy as jnp
from decode_prof import cli
from decode_prof.model.decoder import Block
layer, repeats, turns, call = int(sys.argv[1]), int(sys.argv[2]), itertools.count(), Block.__call__
def slowed(self, x, *rest):
    if next(turns) % 4 == layer and repeats and len(x) == 1:
        kernel = self.attention.output.kernel[...]
        x += 1e-30 * jax.lax.fori_loop(0, repeats, lambda _, y: jnp.tanh(kernel @ y), x[0])
    return call(self, x, *rest)
Block.__call__ = slowed
sys.exit(cli.main(["decode", "base.yml", *sys.argv[3:]]))
"""
LOADS = {
    "spinning": "while True: pass",
    "streaming": "import numpy as np\nx = np.ones(1 << 25)\nwhile True: x += 1",
    "bursts": "import time\nfrom random import random as r\nwhile 1: sum(range(int(9e6 * r()))); time.sleep(r() / 5)",
}


@contextlib.contextmanager
def beside(load):
    other = load and subprocess.Popen([sys.executable, "-c", LOADS[load]])
    try:
        yield
    finally:
        if other:
            other.kill()
            other.wait()


def run(folder, name, load=None, layer=0, repeats=0):
    path = folder / "cpu/llama-tiny" / name
    if not path.exists():
        keys = f"base_output_directory={folder}", f"run_name={name}", f"jax_cache_dir={folder}/cache"
        with beside(load):
            subprocess.run(
                [sys.executable, "-c", JOB, str(layer), str(repeats), *keys], check=True, capture_output=True
            )
    return path


def pair(folder, label, number, **planted):
    chosen = random.Random(f"{folder.name}{label}{number}")
    load = chosen.choice(list(LOADS)) if number % 2 else None
    loads = chosen.choice([(load, None), (None, load), (load, load)])
    return decode_prof.diff(
        run(folder, f"{label}-{number}a", loads[0]), run(folder, f"{label}-{number}b", loads[1], **planted)
    )


def repeats_for_whole_step(folder):
    """By the shortest steps of a few quiet runs with and without the planted loop."""
    plain, slowed = (
        statistics.median(
            decode_prof.analyze(run(folder, f"pilot-{repeats}-{turn}", repeats=repeats)).headline.time_per_token.min_us
            for turn in range(3)
        )
        for repeats in (0, 100)
    )
    return 100 * plain / (slowed - plain)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--equal", type=int, default=40, metavar="PAIRS")
    parser.add_argument("--planted", nargs="*", default=["25:20"], metavar="PERCENT:PAIRS")
    arguments = parser.parse_args()
    folder = arguments.folder.resolve()
    equal = [pair(folder, "equal", number) for number in range(arguments.equal)]
    if equal:
        raw = [each.phases["generate"].measured_percent for each in equal]
        verdicts = sum(any(phase.verdict != "within noise" for phase in each.phases.values()) for each in equal)
        print(f"{len(equal)} equal pairs, whose medians differ by {min(raw):+.0f}% to {max(raw):+.0f}%:")
        print(f"  {sum(bool(each.failures(10)) for each in equal)} fail at 10%, and {verdicts} are not within noise")
    whole = repeats_for_whole_step(folder) if arguments.planted else 0
    for percent, count in (map(int, each.split(":")) for each in arguments.planted):
        repeats = round(whole * percent / 100)
        found = [pair(folder, f"planted{percent}", n, layer=n // 2 % 4, repeats=repeats) for n in range(count)]
        steps = [each.phases["generate"] for each in found]
        right = [step.layers[0].name == f"layer_{n // 2 % 4}" for n, step in enumerate(steps)]
        caught = sum(bool(each.failures(10)) and ok for each, ok in zip(found, right, strict=True))
        slower = sum(step.verdict == "slower" and ok for step, ok in zip(steps, right, strict=True))
        estimate = statistics.median(step.change_percent for step in steps)
        print(f"{count} pairs with {percent}% planted, estimated at {estimate:+.1f}%; with the right layer first,")
        print(f"  {slower} are slower and {caught} fail at 10%")
    large = [folder / "cpu/llama-tiny" / name for name in ("large-a", "large-b")]
    for path in large:
        keys = f"base_output_directory={folder}", f"run_name={path.name}", "base_num_decoder_layers=80"
        path.exists() or measure([sys.executable, "-m", "decode_prof.decode", "base.yml", *keys])
    seconds = statistics.median(measure([sys.executable, "-m", "decode_prof", "diff", *large])[0] for _ in range(5))
    print(f"Two runs of 80 layers are compared in {seconds:.2f} s")


if __name__ == "__main__":
    main()
