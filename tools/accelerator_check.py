"""Runs the main job on whatever JAX finds (GPU, TPU or CPU), checks its tables, and leaves the traces and figures.

    python tools/accelerator_check.py OUT_FOLDER [CASE ...]

It needs no network and stops itself within 8 minutes. It exits 1 if a case fails; OUT_FOLDER/figures.json says why.
"""

import argparse
import csv
import json
import os
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BUDGET_S = 460
NO_COMMAND_BUFFERS = "--xla_gpu_enable_command_buffer="
# An independent count of the markers, by JAX's own reader. A process of its own leaves the device to the cases.
COUNT_MARKERS = """
import collections, json, sys, jax
planes = [plane for path in sys.argv[1:] for plane in jax.profiler.ProfileData.from_file(path).planes]
names = (event.name for plane in planes if plane.name == "/host:CPU" for line in plane.lines for event in line.events)
print(json.dumps(collections.Counter(name for name in names if name in ("prefill", "generate"))))
"""
# GB/s of a large copy on the first device, counting the bytes read and those written.
COPY_BANDWIDTH = """
import time, jax, jax.numpy as jnp
copy, x = jax.jit(lambda x: x + 1, donate_argnums=0), jnp.zeros(1 << 28)
x = copy(x).block_until_ready()
start = time.perf_counter()
for _ in range(50):
    x = copy(x)
x.block_until_ready()
print(2 * 50 * x.nbytes / (time.perf_counter() - start) / 1e9)
"""


@dataclass(frozen=True)
class Case:
    overrides: str = ""
    xla_flags: str = ""
    steps: int = 5
    windows: int = 1
    accelerator_only: bool = False
    fused: bool = False  # the run takes a fused kernel only if it agrees with plain products on this device
    bandwidth_share: float = 0  # the least share of the copy bandwidth at which it must read its weights


CASES = {
    "default": Case(),
    "no-command-buffers": Case(xla_flags=NO_COMMAND_BUFFERS, accelerator_only=True),
    "skip-batch-8": Case("per_device_batch_size=8 skip_first_n_steps_for_profiler=4 steps_in_flight=2", steps=3),
    "periodic": Case("profile_periodically_period=32 profile_shapes=true", windows=2, accelerator_only=True),
    "sampling": Case("decode_sampling_strategy=topk decode_sampling_top_k=40 prompt=Hello", accelerator_only=True),
    "scan-int8-chunks": Case(
        "scan_layers=true quantization=int8 quantize_kvcache=true use_chunked_prefill=true prefill_chunk_size=32",
        NO_COMMAND_BUFFERS,
        accelerator_only=True,
    ),
    "scan": Case("scan_layers=true", accelerator_only=True),
    "experts": Case(
        "num_experts=16 num_experts_per_tok=2 per_device_batch_size=4", NO_COMMAND_BUFFERS, accelerator_only=True
    ),
    "all-devices": Case("ici_tensor_parallelism=-1", NO_COMMAND_BUFFERS, accelerator_only=True),
    "fused-attention": Case("max_prefill_predict_length=512 max_target_length=600", accelerator_only=True, fused=True),
    "8b": Case("model_name=llama3.1-8b", accelerator_only=True, bandwidth_share=0.8),
    "1b": Case("model_name=llama3.2-1b", NO_COMMAND_BUFFERS, accelerator_only=True),
}


def python(*arguments, deadline, **environment):
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=ROOT,
        env=os.environ | {"HF_HUB_OFFLINE": "1"} | environment,
        capture_output=True,
        text=True,
        timeout=max(deadline - time.monotonic(), 1),
    )
    if done.returncode:
        raise RuntimeError(f"exit status {done.returncode}: {done.stderr[-2000:]}")
    return done.stderr + done.stdout if arguments[0] == "-m" else done.stdout


def table(folder, name):
    with (folder / name).open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def faults(folder, case, summary, markers):
    """What is wrong with one run's tables."""
    if markers != {"prefill": 1, "generate": case.steps * case.windows}:
        yield f"the trace has the markers {markers}"
    if case.fused and summary["workload"]["attention"] == "dot_product":
        yield "the fused attention kernel failed or differed from plain products; screen.txt says how"
    steps, layers = table(folder, "steps.csv"), table(folder, "layers.csv")
    if any(row["phase"] == "other" for row in layers):
        yield "some ops belong to no step"
    for phase in ("prefill", "generate"):
        walls = [float(row["wall_us"]) for row in steps if row["phase"] == phase and row["traced"] == "true"]
        roots = {r["scope"]: float(r["per_step_us"]) for r in layers if r["phase"] == phase and r["depth"] == "0"}
        if abs(sum(roots.values()) / (sum(walls) / len(walls)) - 1) > 1e-4:
            yield f"the {phase} layers do not add up to the step"
        hidden = any(check["id"] == "hidden_ops" for check in summary["checks"])
        if hidden and case.xla_flags == NO_COMMAND_BUFFERS:
            yield "ops are hidden although command buffers are off"
    yield from account_faults(folder / "command_buffers_off" if hidden else folder, case)
    uneven = any(int(row["count"]) % case.steps for row in table(folder, "ops.csv") if row["phase"] == "generate")
    if uneven and "num_experts" not in case.overrides:  # the number of experts that a batch takes varies
        yield "some ops did not run equally often in each generate step"


def account_faults(folder, case):
    summary, rows = json.loads((folder / "summary.json").read_bytes()), table(folder, "layers.csv")
    for phase, most in (("prefill", 5), ("generate", 1)):
        roots = {row["scope"]: float(row["percent"]) for row in rows if row["phase"] == phase and row["depth"] == "0"}
        if roots["[unattributed]"] >= most:
            yield f"{most}% or more of {phase} is unattributed"
        if not {"layer_0", "layer_1", "layer_2", "layer_3"} <= set(roots):
            yield f"the layers of {phase} are not told apart"
        if summary["phases"][phase]["needed_bytes"] is None:
            yield f"the cost of {phase} is not known"
    if "model_name" in case.overrides and any(check["id"] == "below_floor" for check in summary["checks"]):
        yield "a model larger than the caches ran faster than its floor"


def check(name, case, out, deadline):
    flags = f"{os.environ.get('XLA_FLAGS', '')} {case.xla_flags}".strip()
    overrides = [
        *case.overrides.split(),
        f"profiler_steps={case.steps}",
        f"base_output_directory={out}",
        f"run_name={name}",
    ]
    screen = python("-m", "decode_prof.decode", "configs/base.yml", *overrides, deadline=deadline, XLA_FLAGS=flags)
    folder = Path(screen.split("Run folder: ")[1].splitlines()[0])
    (folder / "screen.txt").write_text(screen, encoding="utf-8")
    summary = json.loads((folder / "summary.json").read_bytes())
    markers = python("-c", COUNT_MARKERS, *folder.glob("plugins/profile/*/*.xplane.pb"), deadline=deadline)
    prefill, generate = (summary["phases"][phase] for phase in ("prefill", "generate"))
    figures = {
        "faults": list(faults(folder, case, summary, json.loads(markers))),
        "device": summary["device_kind"],
        "prefill_us": prefill["usual_steps"]["median_us"],
        "traced_prefill_us": prefill["wall_us"],
        "generate_us": generate["usual_steps"]["median_us"],
        "traced_generate_us": generate["wall_us"],
        "busy_us": generate["busy_us"],
        "floor_us": generate["floor_us"],
        "needed_gb_per_s": round((generate["needed_bytes"] or 0) / generate["usual_steps"]["median_us"] / 1e3, 1),
        "warnings": [check["id"] for check in summary["checks"] if check["status"] != "ok"],
    }
    if case.bandwidth_share:
        figures["copy_gb_per_s"] = round(float(python("-c", COPY_BANDWIDTH, deadline=deadline)), 1)
        if figures["needed_gb_per_s"] < case.bandwidth_share * figures["copy_gb_per_s"]:
            figures["faults"].append(f"the weights are read at under {case.bandwidth_share:.0%} of the copy bandwidth")
    return figures


def check_prediction(out, deadline):
    keys = "base.yml", "model_name=llama3.2-1b", f"base_output_directory={out}", "calibration_max_step_ms=100"
    python("-m", "decode_prof", "calibrate", *keys, deadline=deadline)
    python("-m", "decode_prof", "predict", *keys, "--check", "--json", out / "prediction.json", deadline=deadline)
    errors = [abs(trial["error_percent"]) for trial in json.loads((out / "prediction.json").read_bytes())["trials"]]
    return {"faults": ["the median error is 9% or more"] * (statistics.median(errors) >= 9), "error_percent": errors}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument(
        "cases", nargs="*", metavar="CASE", help=f"{', '.join(CASES)}; and only if it is named, predict"
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - {*CASES, "predict"}:
        parser.error(f"no such case: {', '.join(unknown)}")
    out, deadline = arguments.out.resolve(), time.monotonic() + BUDGET_S
    out.mkdir(parents=True, exist_ok=True)
    on_cpu = python("-c", "import jax; print(jax.default_backend())", deadline=deadline).strip() == "cpu"
    figures = {}
    for name in arguments.cases or [name for name, case in CASES.items() if not (on_cpu and case.accelerator_only)]:
        try:
            figures[name] = (
                check_prediction(out, deadline) if name == "predict" else check(name, CASES[name], out, deadline)
            )
        except (RuntimeError, subprocess.TimeoutExpired) as error:
            figures[name] = {"faults": [str(error)]}
        print("FAILED" if figures[name]["faults"] else "ok", name, figures[name], flush=True)
        (out / "figures.json").write_text(json.dumps(figures, indent=1), encoding="utf-8")
    return int(any(figure["faults"] for figure in figures.values()))


if __name__ == "__main__":
    sys.exit(main())
