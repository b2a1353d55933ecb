import collections
import json
import re
import signal
import subprocess
import sys

import pytest

import decode_prof
from decode_prof import cli
from decode_prof.engine.engine import Engine
from decode_prof.model import decoder
from decode_prof.model.layers import Linear
from decode_prof.model.layout import Axis
from tests.support import SMALL, by, host_events, marked_steps, table

LAYER = ["attention_norm", "attention", "mlp_norm", "mlp", "mlp/up", "mlp/activation", "mlp/down"]
LAYER += [f"attention/{part}" for part in ("qkv", "rope", "cache_update", "core", "output")]
SCOPES = {"embed", "final_norm", "lm_head", "sample", "[idle]", "[unattributed]"}
SCOPES |= {f"layer_{index}/{scope}".rstrip("/") for index in range(4) for scope in ("", *LAYER)}


def arguments(out, **keys):
    return ["decode", "base.yml", *(f"{k}={v}" for k, v in (SMALL | {"base_output_directory": out} | keys).items())]


def test_one_screen_says_where_the_time_went(default_run):
    folder, screen = default_run
    assert len(screen.splitlines()) <= 36
    assert all(word in screen for word in ("Where a generate step went", "lm_head", "[idle]", folder.name))


def test_an_independent_reader_finds_the_markers_and_the_ops(default_run):
    folder, _ = default_run
    assert marked_steps(folder) == [("prefill", 0), *(("generate", step) for step in range(5))]
    counts, times = collections.Counter(), collections.Counter()
    for _, stats, duration_ns in host_events(folder):
        if "hlo_op" in stats:
            counts[key := (stats["hlo_module"].removeprefix("jit_"), stats["hlo_op"])] += 1
            times[key] += duration_ns / 1000
    ops = table(folder / "ops.csv")
    assert {(row["phase"], row["op"]): int(row["count"]) for row in ops} == counts
    assert {(row["phase"], row["op"]): float(row["total_us"]) for row in ops} == pytest.approx(times, abs=0.01)


@pytest.mark.parametrize("phase", ["prefill", "generate"])
def test_the_layers_add_up_to_the_step(default_run, phase):
    folder, _ = default_run
    layers = {row["scope"]: float(row["per_step_us"]) for row in table(folder / "layers.csv") if row["phase"] == phase}
    walls = [float(r["wall_us"]) for r in table(folder / "steps.csv") if (r["phase"], r["traced"]) == (phase, "true")]
    assert sum(time for scope, time in layers.items() if "/" not in scope) == pytest.approx(sum(walls) / len(walls))
    assert layers["layer_1/mlp"] == pytest.approx(sum(t for s, t in layers.items() if s.startswith("layer_1/mlp/")))
    assert layers.keys() <= SCOPES
    assert [scope for scope in layers if re.fullmatch(r"layer_\d", scope)] == [f"layer_{index}" for index in range(4)]
    assert layers["[unattributed]"] <= 0.05 * sum(walls) / len(walls)


def test_the_run_folder(default_run):
    folder, _ = default_run
    run = json.loads((folder / "run.json").read_text())
    assert (run["format_version"], run["status"], len(run["steps"]), len(run["tokens"][0])) == (1, "complete", 65, 65)
    assert run["workload"]["parameters"] == 2 * 8192 * 512 + 4 * (512 * 1536 + 3 * 512 * 1536 + 2 * 512) + 512
    steps = table(folder / "steps.csv")
    assert [float(row["wall_us"]) for row in steps] == pytest.approx([step["wall_ns"] / 1000 for step in run["steps"]])
    assert [int(row["cache_length"]) for row in steps] == list(range(64, 129))
    checks = {check["id"]: check["status"] for check in json.loads((folder / "summary.json").read_text())["checks"]}
    assert (checks["window"], checks["compilation"]) == ("ok", "ok")
    assert any(re.search(r"attention\.py:\d+$", row["source"]) for row in table(folder / "ops.csv"))


def test_the_cache_is_updated_in_place(default_run):
    hlo = (default_run[0] / "hlo/generate.txt").read_text()
    assert len(re.findall("-alias", hlo.splitlines()[0])) == 8
    cache_sized = re.findall(r"%(\S+) = f32\[4,(?:128,64|64,128)\]\S* (?!parameter)", hlo.split("ENTRY")[1])
    assert len(cache_sized) == 8
    assert all("dynamic-update-slice" in name for name in cache_sized)


@pytest.mark.parametrize("keys", [{"per_device_batch_size": 8}, {"dtype": "bfloat16"}])
def test_little_is_unattributed(tmp_path, keys):
    run = decode_prof.run("base.yml", keys | {"base_output_directory": tmp_path, "max_target_length": 70})
    assert by(run.profile.layers, "scope", "generate")["[unattributed]"].percent <= 5


@pytest.mark.parametrize(("layer", "batch"), [(0, 1), (2, 8)])
def test_a_planted_cost_lands_on_its_layer(tmp_path, monkeypatch, layer, batch):
    build = decoder.Decoder.__init__

    def with_wide_mlp(self, spec):
        build(self, spec)
        mlp = getattr(self, f"layer_{layer}").mlp
        mlp.up, mlp.down = Linear(spec, Axis(2 * 32768), spec.width), Linear(spec, spec.width, Axis(32768))

    monkeypatch.setattr(decoder.Decoder, "__init__", with_wide_mlp)
    keys = {"base_num_decoder_layers": 3, "base_emb_dim": 256, "per_device_batch_size": batch}
    run = decode_prof.run("base.yml", SMALL | keys | {"base_output_directory": tmp_path})
    layers = [row for row in run.profile.layers if row.phase == "generate" and row.scope.startswith("layer_")]
    costliest = [max((r for r in layers if r.depth == depth), key=lambda r: r.per_step_us).scope for depth in (0, 1)]
    assert costliest == [f"layer_{layer}", f"layer_{layer}/mlp"]


def test_its_own_config_repeats_a_run_into_a_new_folder(tmp_path):
    keys = {"run_name": "mine", "prompt": ["é: #1", "no"], "decode_sampling_strategy": "weighted", "steps_in_flight": 3}
    seen = []
    hooks = [lambda _: 1 / 0, lambda folder: seen.append(len(table(folder / "steps.csv")))]
    first = decode_prof.run("base.yml", SMALL | keys | {"base_output_directory": tmp_path}, post_process=hooks)
    again = decode_prof.run(first.folder / "config.yml")
    assert (again.tokens, again.folder.name) == (first.tokens, "mine-2")
    assert (seen, [type(error) for error in first.hook_errors]) == ([9], [ZeroDivisionError])


def test_too_many_profiler_steps_are_explained(tmp_path, capsys):
    assert cli.main(arguments(tmp_path, profiler_steps=100)) == 0
    assert "profiler_steps is 100, but the window had only 8" in capsys.readouterr().out
    assert len(marked_steps(tmp_path)) == 9


def test_the_decode_assertion(tmp_path, capsys):
    text = decode_prof.run("base.yml", SMALL | {"base_output_directory": tmp_path}).text[0]
    assert cli.main(arguments(tmp_path, autoregressive_decode_assert=text[:3])) == 0
    assert cli.main(arguments(tmp_path, autoregressive_decode_assert="never this")) == 1
    assert "autoregressive_decode_assert" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"ici_tensor_parallelism": 7}, "does not fit the 6 devices"),
        ({"ici_tensor_parallelism": -1, "ici_data_parallelism": 4}, "does not fill the 6 devices"),
        ({"attention": "flash"}, "does not run on cpu"),
        (
            {"base_mlp_dim": 2**20, "base_emb_dim": 2**20},
            r"1319\d.\d GB for weights, 0.0 GB for the cache.*quantization=int8",
        ),
    ],
)
def test_what_the_machine_cannot_run_is_refused(tmp_path, keys, message):
    with pytest.raises(decode_prof.InputError, match=message):
        decode_prof.run("base.yml", SMALL | keys | {"base_output_directory": tmp_path})


def test_no_profiler_still_times_the_steps(tmp_path):
    run = decode_prof.run("base.yml", SMALL | {"profiler": "", "base_output_directory": tmp_path})
    assert not (run.folder / "plugins").exists()
    assert [row["traced"] for row in table(run.folder / "steps.csv")] == ["false"] * 9


def test_a_capture_with_no_ops_exits_3(tmp_path, capsys):
    assert cli.main(arguments(tmp_path, profiler_host_tracer_level=0)) == 3
    assert "no op events" in capsys.readouterr().err
    assert len(table(next(tmp_path.glob("*/*/*/steps.csv")))) == 9


def test_ctrl_c_in_the_window_keeps_what_there_is(tmp_path, monkeypatch):
    generate, calls = Engine.generate, iter(range(100))

    def interrupted(*arguments):
        if next(calls) == 5:  # after 2 to warm up
            signal.default_int_handler(signal.SIGINT, None)  # a shell's background job would ignore the signal itself
        return generate(*arguments)

    monkeypatch.setattr(Engine, "generate", interrupted)
    assert cli.main(arguments(tmp_path)) == 130
    (folder,) = tmp_path.glob("*/*/*")
    assert len(table(folder / "steps.csv")) == len(json.loads((folder / "run.json").read_text())["tokens"][0]) == 4
    assert {row["count"] for row in table(folder / "ops.csv") if row["phase"] == "generate"} == {"3"}


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("profiler_step=5", "Did you mean profiler_steps?"),
        ("profiler_steps=-1", "whole number"),
        ("model_name=llama-tin", "llama-tiny"),
        ("model_name=./gone", "does not exist"),
        ("prompt=" + "x" * 65, "65 tokens"),
        ("per_device_batch_size=1.5", "whole batch"),
        ("base_output_directory=a-file/out", "cannot write"),
    ],
)
def test_bad_input_exits_2_before_jax_loads(tmp_path, monkeypatch, override, message):
    (tmp_path / "a-file").touch()
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    command = [sys.executable, "-X", "importtime", "-m", "decode_prof.decode", "base.yml", override]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    (said,) = [line for line in done.stderr.splitlines() if not line.startswith("import time:")]
    assert (done.returncode, message in said) == (2, True)
    assert not re.search(r"\| +jax$", done.stderr, re.MULTILINE)


def test_the_engine_has_spans_and_inner_markers(default_run):
    spans = {row["name"]: int(row["count"] or 0) for row in table(default_run[0] / "spans.csv")}
    once = (
        "engine.warm_up",
        "tokenizer.encode",
        "tokenizer.decode",
        "tokens.gather",
        "weights.bucket",
        "weights.place",
    )
    assert [spans[name] for name in (*once, "engine.compile", "launch")] == [1] * 6 + [2, 65]
    names = [name for name, _, _ in host_events(default_run[0])]
    assert [names.count(name) for name in ("forward", "launch", "sample")] == [6, 6, 6]


def test_periodic_windows_with_shapes(tmp_path):
    keys = SMALL | {"profiler_steps": 2, "profile_periodically_period": 4, "profile_shapes": True}
    run = decode_prof.run("base.yml", keys | {"base_output_directory": tmp_path})
    assert [step.step for step in run.profile.steps if step.traced] == [0, 0, 1, 4, 5]
    launches = json.loads((run.folder / "run.json").read_text())["shapes"]
    assert [(each["program"], each["arguments"]["[2]"]) for each in launches] == [
        ("prefill", "int32[1,8]"),
        ("generate", "int32[1,1]"),
    ]


def test_compilation_in_the_window_exits_3(tmp_path, monkeypatch, capsys):
    import jax

    generate = Engine.generate
    monkeypatch.setattr(Engine, "generate", lambda *arguments: jax.jit(lambda x: x + 0)(generate(*arguments)))
    assert cli.main(arguments(tmp_path)) == 3
    assert "compiled inside generate step 0 (jit(<lambda>))" in capsys.readouterr().err


def test_nsys_without_cuda_exits_2(tmp_path, capsys):
    assert cli.main([*arguments(tmp_path), "profiler=nsys"]) == 2
    assert "needs CUDA" in capsys.readouterr().err
