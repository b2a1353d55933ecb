"""Times the account and the report with 100,000 ops, and checks floors on real sizes.

    python tools/bench_account.py [report] [floors]

`report` needs Chromium and the `peers` extra. `floors` exits 1 if any step is faster than its floor.
"""

import logging
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

from bench_analyze import measure

import decode_prof

sys.path.append(str(Path(__file__).resolve().parents[1]))
from tests import built

FLOOR_CASES = [
    "model_name=gpt2-124m",
    "model_name=gpt2-124m dtype=bfloat16 scan_layers=true",
    "model_name=gpt2-124m per_device_batch_size=32",
    "model_name=llama3.2-1b",
    "model_name=llama3.2-1b quantization=int8",
    "base_num_decoder_layers=8 num_experts=16 num_experts_per_tok=4",
]


def timed(label, *arguments):
    runs = [measure([sys.executable, "-m", "decode_prof", *arguments]) for _ in range(5)]
    seconds, megabytes = map(statistics.median, zip(*runs, strict=True))
    print(f"  {label:28}{seconds:6.2f} s {megabytes:6.0f} MB", flush=True)


def report(scratch):
    from playwright.sync_api import sync_playwright

    ops = [built.tpu_op(f"fusion.{n}", n, 1, scope=f"layer_{n // 1000}/part{n % 20}") for n in range(100_000)]
    trace = built.save(scratch / "large.xplane.pb", built.Plane("/device:TPU:0", {"XLA Ops": ops}))
    print("100,000 distinct ops")
    timed("analyze", "analyze", trace, "--out", scratch)
    with sync_playwright() as driver:
        offline = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
        page = driver.chromium.launch(executable_path=shutil.which("chromium"), args=offline).new_page()
        actions = {
            "open report.html": lambda: page.goto((scratch / "report.html").as_uri()),
            "first search": lambda: page.fill("input", "part7"),
            "next search": lambda: page.fill("input", "layer_5 part1"),
            "sort": lambda: page.click("th button:text-is('Scope')"),
        }
        for label, action in actions.items():
            start = time.perf_counter()
            action()
            page.inner_text("#matches")
            print(f"  {label:28}{time.perf_counter() - start:6.2f} s")


def floors(scratch):
    ratios = []
    for case in FLOOR_CASES:
        keys = [*case.split(), "max_target_length=96", f"base_output_directory={scratch}"]
        phases = decode_prof.run("base.yml", keys).profile.phases
        ratios += (mine := [summary.all_steps.min_us / summary.floor_us for summary in phases.values()])
        print(f"{case:66} fastest step over floor: prefill {mine[0]:.2f}, generate {mine[1]:.2f}", flush=True)
    return min(ratios) < 1


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    parts = {"report": report, "floors": floors}
    if set(sys.argv[1:]) - set(parts):
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as folder:
        failures = [parts[name](Path(folder)) for name in sys.argv[1:] or parts]
    sys.exit(any(failures))
