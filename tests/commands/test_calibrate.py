"""Real calibrations of a small model, on a grid that is cut short."""

import json
import os
import shutil
import subprocess
import sys

import pytest

import decode_prof
from decode_prof import InputError, run_folder
from decode_prof.commands import measuring
from decode_prof.timings import grid
from decode_prof.timings.ops import Call
from tests.support import ROOT, SMALL, table
from tests.timings import planted

KEYS = SMALL | {"base_num_decoder_layers": 2, "calibration_max_step_ms": 1e-6}
FEW = [Call(1, 1, 15), Call(4, 1, 15), Call(1, 2), Call(2, 2)]


def calibrate(base, calls=FEW, **keys):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(grid, "calls", lambda *_: calls)
        patch.setattr(measuring, "ROUNDS", 2)
        return decode_prof.calibrate("base.yml", KEYS | {"base_output_directory": base} | keys)


def predict(base, check=False, **keys):
    return decode_prof.predict("base.yml", KEYS | {"base_output_directory": base} | keys, check=check)


def contents(base):
    return {path: path.read_bytes() for path in base.rglob("[!.]*") if path.is_file()}


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    calibrate(base := tmp_path_factory.mktemp("tables"), [*FEW, Call(64, 1, 15)])
    return base


@pytest.fixture
def base(measured, tmp_path):
    return shutil.copytree(measured, tmp_path / "profiles")


def test_the_tables_are_vidur_s(base):
    folder = base / "compute/cpu/llama-tiny"
    mlp, attention = table(folder / "mlp.csv"), table(folder / "attention.csv")
    timed = [f"time_stats.{op}.{each}" for op in planted.RATES for each in ("min", "max", "mean", "median", "std")]
    shape = {"n_head": "8", "n_kv_head": "4", "n_embd": "32", "n_expanded_embd": "32", "vocab_size": "256"}
    shape |= {"use_gated_mlp": "True", "num_tokens": "1", "num_tensor_parallel_workers": "1"}
    assert list(mlp[0])[:58] == [*timed, *shape] and mlp[0].items() >= shape.items()
    assert [row["num_tokens"] for row in mlp] == ["1", "2", "4", "4"]  # 64 lies beyond a step that was too long
    assert all(0 < float(row["time_stats.attn_pre_proj.median"]) < 50 for row in mlp)
    sizes = [(row["batch_size"], row["prefill_chunk_size"], row["kv_cache_size"]) for row in attention]
    assert sizes == [("1", "0", "15"), ("1", "2", "0"), ("4", "0", "15")]  # Vidur would misread a batched prefill
    hosts = table(base / "cpu_overhead/cpu/llama-tiny/cpu_overheads.csv")
    assert [row["batch_size"] for row in hosts] == ["1", "4"] and float(hosts[0]["sampler_e2e_median"]) > 0
    reduces, sends = (table(base / f"network/cpu/{name}.csv") for name in ("all_reduce", "send_recv"))
    assert [{row["num_workers"] for row in rows} for rows in (reduces, sends)] == [{"2", "4", "6"}, {"2"}]
    assert len(reduces[0]) == 12 and all(float(row["time_stats.send_recv.median"]) > 0 for row in sends)
    record = json.loads((folder / "calibration.json").read_text())
    assert record["settings"]["dtype"] == "float32" and "jax" in record["measured"]["1"]["versions"]


def test_a_prediction_at_a_measured_size_is_the_sum_of_its_rows(base):
    folder, result = base / "compute/cpu/llama-tiny", predict(base, base_num_decoder_layers=10)
    rows = [table(folder / name)[0] for name in ("mlp.csv", "attention.csv", "head.csv")]
    layer, attention, head = ([float(row[name] or 0) for name in row if name.endswith(".median")] for row in rows)
    host = float(table(base / "cpu_overhead/cpu/llama-tiny/cpu_overheads.csv")[0]["prepare_inputs_e2e_median"])
    generate = {part.scope: part.ms for part in result.layers if part.phase == "generate"}
    assert generate["[host]"] == host and generate["layer_*/attention/core"] == pytest.approx(10 * attention[3])
    assert generate["layer_*/mlp/up"] == pytest.approx(10 * layer[6]) and generate["lm_head"] == head[1]
    assert result.generate_method == "interpolated"


def test_other_settings_get_a_folder_of_their_own_and_more_shards_join_the_first(base):
    before, first = contents(base), predict(base)
    assert predict(base, dtype="bf16", scan_layers=True).method == "floor"
    calibrate(base, FEW[::2], dtype="bf16", scan_layers=True)
    assert contents(base).items() > before.items() and predict(base) == first
    assert predict(base, dtype="bf16", scan_layers=True).tables.endswith("llama-tiny@bfloat16-scan_layers")
    calibrate(base, FEW[::2], ici_tensor_parallelism=2)
    assert [part.ms for part in predict(base).layers if part.method == "interpolated"] == [
        part.ms for part in first.layers if part.method == "interpolated"
    ]
    sharded = predict(base, ici_tensor_parallelism=2)
    row = next(row for row in table(f"{first.tables}/mlp.csv") if row["num_tensor_parallel_workers"] == "2")
    reduces = next(part for part in sharded.layers if (part.phase, part.scope) == ("generate", "layer_*/all_reduce"))
    assert sharded.tables == first.tables and reduces.ms == pytest.approx(
        4 * float(row["time_stats.all_reduce.median"])
    )


def test_another_shape_or_device_under_the_same_name_is_refused(base):
    with pytest.raises(InputError, match=r"mlp\.csv, row 2: n_embd is 32"):
        predict(base, base_emb_dim=64)
    with pytest.raises(InputError, match=r"calibration\.json: head_dim"):
        predict(base, head_dim=8)
    with pytest.raises(InputError, match="stands for NVIDIA H100"):
        calibrate(base, device="h100")


def test_an_interruption_leaves_whole_tables_and_brought_ones_are_never_replaced(base, monkeypatch):
    shutil.rmtree(base / "compute")
    planted.bring(base, "cpu", "llama-tiny", "llama-tiny")
    before, write = contents(base), run_folder.write_file

    def interrupted(path, content):
        if path.name == "mlp.csv":
            raise KeyboardInterrupt
        write(path, content)

    monkeypatch.setattr(run_folder, "write_file", interrupted)
    with pytest.raises(KeyboardInterrupt):
        calibrate(base, FEW[::2])
    assert contents(base).items() > before.items()
    assert [path.parent.name for path in base.rglob("mlp.csv")] == ["llama-tiny"]  # so predict does not see the new one


@pytest.mark.slow
def test_check_sets_real_runs_beside_their_predictions(base):
    result = predict(base, check=True)
    runs = table(next(base.glob("sweeps/*/sweep.csv")))
    generate = [trial for trial in result.trials if trial.phase == "generate"]
    assert [trial.measured_ms for trial in generate] == [pytest.approx(float(row["generate_ms"])) for row in runs]
    assert [trial.batch for trial in generate] == [1, 1, 5, 10] and generate[0].predicted_ms == result.generate_ms
    assert generate[0].error_percent == pytest.approx(
        100 * (result.generate_ms / generate[0].measured_ms - 1), abs=0.01
    )


@pytest.mark.slow
def test_the_real_vidur_reads_our_tables(tmp_path):
    if not (python := os.environ.get("DECODE_PROF_VIDUR")):
        pytest.skip("DECODE_PROF_VIDUR does not name the Python of an environment with Vidur")
    shutil.copytree(ROOT / "tests/stored/1", tmp_path / "profiles")
    done = subprocess.run(
        [sys.executable, ROOT / "tools/vidur_check.py", python, tmp_path / "profiles"], text=True, capture_output=True
    )
    assert done.returncode == 0 and "\nVidur " in done.stdout, done.stdout + done.stderr
