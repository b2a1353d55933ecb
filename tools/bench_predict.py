"""Calibrates models, and sets `predict` against real runs at random points that are on no grid.

python tools/bench_predict.py FOLDER [--models gpt2-124m llama-tiny] [--points 12] [--seed 0] [key=value ...]

Every point is run twice, so that the error can be read beside the difference between two real runs.
"""

import argparse
import random
import statistics
import time

import decode_prof
from decode_prof.commands.predict import against
from decode_prof.commands.sweep import run_points
from decode_prof.config.grid import Point
from decode_prof.config.load import load

MOST_TOKENS = 1500  # in a prefill, to keep the runs short


def off_the_grid(count, seed):
    choose, found = random.Random(seed), set()
    while len(found) < count:
        batch = choose.choice((1, 1, 1, 5, 7, 10, 14, 20, 28, 40))
        prompt = round(12 * 60 ** choose.random())
        target = prompt + choose.randrange(20, 60)
        if batch * prompt <= MOST_TOKENS and all(size & (size - 1) for size in (prompt, target, batch * prompt)):
            found.add((batch, prompt, target))
    keys = "per_device_batch_size", "max_prefill_predict_length", "max_target_length"
    return [[f"{key}={size}" for key, size in zip(keys, point, strict=True)] for point in sorted(found)]


def summary(errors):
    sizes = [abs(error) for error in errors]
    return (
        f"median {statistics.median(sizes):.1f}%, worst {max(sizes):.1f}%, mean signed {statistics.fmean(errors):+.1f}%"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--models", nargs="+", default=["gpt2-124m", "llama-tiny"])
    parser.add_argument("--points", type=int, default=12)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    for model in arguments.models:
        common = [f"model_name={model}", f"base_output_directory={arguments.folder}", *arguments.overrides]
        common += ["profiler=", "prefill_repeats=5"]
        started = time.perf_counter()
        decode_prof.calibrate("base.yml", common)
        print(f"{model}: calibrated in {time.perf_counter() - started:.0f} s", flush=True)
        chosen = off_the_grid(arguments.points, arguments.seed)
        points = [Point({"point": str(n)}, load("base.yml", common + each)) for n, each in enumerate(chosen)]
        runs = [run_points(points, plots=False).points for _ in range(2)]
        errors, gaps = {"prefill": [], "generate": []}, {"prefill": [], "generate": []}
        for each, *real in zip(chosen, *runs, strict=True):
            expected = decode_prof.predict("base.yml", common + each)
            for first, second in zip(*(against(expected, point.figures) for point in real), strict=True):
                errors[first.phase] += first.error_percent, second.error_percent
                gaps[first.phase].append(100 * (second.measured_ms / first.measured_ms - 1))
                print(
                    f"  {first.phase:8} batch {first.batch:2}, {first.prompt_length:3} of {first.target_length:3}: "
                    f"{first.predicted_ms:7.2f} ms {expected.method}; real {first.measured_ms:7.2f} and "
                    f"{second.measured_ms:7.2f}; {first.error_percent:+.1f}% and {second.error_percent:+.1f}%"
                )
        for phase in errors:
            print(
                f"{model} {phase}: error {summary(errors[phase])}; run against run {summary(gaps[phase])}", flush=True
            )


if __name__ == "__main__":
    main()
