import signal
import subprocess
import sys
import time

import psutil
import pytest

import decode_prof
from decode_prof import InputError
from decode_prof.commands import job
from decode_prof.commands.sweep import Sweep
from decode_prof.config import grid
from decode_prof.config.load import load
from decode_prof.engine.kept import Kept
from decode_prof.timings.results import Figures, SweepPoint
from tests.support import SMALL, table

TYPED = [f"{key}={value}" for key, value in SMALL.items()]


def test_values_are_split_as_people_mean_them():
    points = grid.points("base.yml", ["mlp_activations=[silu,linear],[gelu]", "dtype=f32, bf16", "prompt=Well, yes"])
    assert [(each.config.model_keys["mlp_activations"], each.config.dtype) for each in points] == [
        (activations, dtype) for activations in (("silu", "linear"), ("gelu",)) for dtype in ("float32", "bfloat16")
    ]
    assert {each.config.prompt for each in points} == {"Well, yes"}
    assert [each.config.quantization for each in grid.points("base.yml", ["quantization=,int8"])] == ["", "int8"]


def test_a_prompt_that_would_not_fit_keeps_the_number_of_steps_unless_the_length_was_given():
    lengths = {"max_prefill_predict_length": [32, 512]}
    assert [each.config.max_target_length for each in grid.points("base.yml", lengths)] == [128, 576]
    assert "must exceed" in str(grid.points("base.yml", lengths | {"max_target_length": 128})[1].config)


@pytest.mark.parametrize(
    "overrides, message",
    [
        (["per_device_batch_size=1,two"], "not 'two'"),
        (["batch_size=1,2"], "Did you mean per_device_batch_size"),
        (["dtype=f32", "dtype=bf16"], "given twice"),
        (["run_name=a,b"], "needs one"),
        ([f"{key}={','.join(map(str, range(1, 99)))}" for key in ("head_dim", "vocab_size")], "up to 4096"),
        (["max_target_length=1,2"], "must exceed"),
    ],
)
def test_bad_grids_are_refused_before_anything_runs(tmp_path, overrides, message):
    with pytest.raises(InputError, match=message):
        decode_prof.sweep("base.yml", [*overrides, f"base_output_directory={tmp_path}"])
    assert not list(tmp_path.iterdir())


def test_what_is_kept_is_reused_only_where_it_is_the_same(tmp_path):
    def run(kept, **keys):
        result, _ = job.execute(
            load("base.yml", SMALL | {"base_output_directory": tmp_path, "profiler": ""} | keys), (), kept
        )
        counts = {row.name: row.count for row in result.profile.spans}
        return result.tokens, counts.get("engine.compile", 0), "weights.bucket" in counts

    tokens, *made = run(kept := Kept())
    assert made == [2, True] and run(kept, prefill_repeats=3) == (tokens, 0, False)
    assert run(kept, max_prefill_predict_length=5)[1:] == (1, False)
    other = {"init_weights_seed": 1, "decode_sampling_strategy": "weighted"}
    assert run(kept, **other) == run(None, **other)


@pytest.mark.slow
def test_a_sweep_outlives_failures_a_killed_worker_and_an_interruption(tmp_path):
    swept = "per_device_batch_size=1,2,3,4,0.5,2000000000"
    words = [sys.executable, "-m", "decode_prof", "sweep", "base.yml", *TYPED, swept, "run_name=mine"]
    first = subprocess.Popen(words, cwd=tmp_path, stderr=subprocess.PIPE, text=True)
    path = tmp_path / "profiles/sweeps/mine/sweep.csv"

    def wait_for(rows):
        while first.poll() is None and not (path.exists() and len(table(path)) >= rows):
            time.sleep(0.01)

    wait_for(2)
    psutil.Process(first.pid).children()[0].kill()
    wait_for(4)
    first.send_signal(signal.SIGTERM)
    assert "The same command resumes it" in first.communicate()[1] and first.returncode
    early = table(path)
    done = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True)
    rows = table(path)
    assert done.returncode == 0 and "4 of 6 points are done" in done.stderr and all(row in rows for row in early)
    assert [row["status"] for row in rows] == ["ok", "out_of_memory", "ok", "ok", "failed", "out_of_memory"]
    assert "whole batch" in rows[4]["error"] and "GB for the cache" in rows[5]["error"]
    assert {each.name for each in path.parent.glob("*.png")} == {"prefill.png", "generate.png"}

    row = rows[3]
    steps = table(tmp_path / row["run"] / "steps.csv")
    prefill, generate = (
        sorted(float(s["wall_us"]) / 1e3 for s in steps if s["phase"] == p) for p in ("prefill", "generate")
    )
    step_ms = (generate[3] + generate[4]) / 2
    layer = 32 * (16 * 4 + 8 * 4 + 3 * 32)
    expected = {
        "prefill_ms": prefill[2], "prefill_max_ms": prefill[4], "generate_ms": step_ms, "generate_min_ms": generate[0],
        "tokens_per_s": 4000 / step_ms, "generate_ms_per_sequence": step_ms / 4, "cache_bytes": 4 * 16 * 2 * 16 * 4,
        "prefill_tflops_per_s_per_device": 4 * (2 * 8 * layer + 2 * 32 * 8 * 9 + 2 * 256 * 32) / prefill[2] / 1e9,
    }  # fmt: skip
    assert {name: float(row[name]) for name in expected} == pytest.approx(expected, rel=0.01)
    assert float(row["prefill_flops_per_device"]) > 0 and float(row["insert_ms"]) > 0


def test_the_best_point_within_a_budget(tmp_path):
    figures = [Figures(status="ok", generate_p90_ms=ms, tokens_per_s=rate) for ms, rate in ((5, 9), (8, 7), (11, 20))]
    result = Sweep(tmp_path, [SweepPoint({}, each) for each in (*figures, Figures(status="failed"))])
    assert [result.best(ms) for ms in (1, 10, 11)] == [None, result.points[0], result.points[2]]
