"""`table`, `plot` and `export`."""

import json
import re
from xml.etree import ElementTree

import pytest

import decode_prof
from decode_prof import cli
from decode_prof.report import plots
from tests.built import Plane, gpu_trace, save, tpu_op
from tests.support import table


def printed(capsys, *arguments):
    assert cli.main(list(map(str, arguments))) == 0
    return capsys.readouterr().out.splitlines()


def test_the_summary_folds_layers_and_the_model_keeps_them(default_run, capsys):
    summary = "\n".join(printed(capsys, "table", default_run[0]))
    assert re.search(
        r"^layer_\* \(all 4\) .*\n  mlp .*\n    up \(kernel f32\[3072,512\]\) .*\n      - dot ", summary, re.M
    )
    model = printed(capsys, "table", default_run[0], "--table", "model", "--depth", "1", "--phase", "prefill")
    assert [line.split()[0] for line in model[2:7]] == ["embed", "layer_0", "layer_1", "layer_2", "layer_3"]


@pytest.mark.parametrize("kind", ["summary", "model", "ops"])
@pytest.mark.parametrize("width", [30, 80])
def test_tables_fit_the_terminal(default_run, capsys, monkeypatch, kind, width):
    monkeypatch.setenv("COLUMNS", str(width))
    lines = printed(capsys, "table", default_run[0], "--table", kind)
    assert max(map(len, lines)) <= width
    assert all(re.search(r"\d (us|ms)", line) for line in lines[2:])


def test_one_step(tmp_path, capsys):
    device, host = gpu_trace(3)
    device.lines["Stream #1(Compute)"][2].duration = 40
    trace = save(tmp_path / "t", device, host)
    assert printed(capsys, "table", trace, "--table", "ops", "--step", "1")[2].split()[:3] == ["dot.1", "40.0", "us"]
    assert printed(capsys, "table", trace, "--table", "ops")[2].split()[:3] == ["dot.1", "80.0", "us"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["table", "--step", "7"], "steps are 0, 1, 2, 3, 4"),
        (["table", "--phase", "mixed"], "only prefill, generate"),
        (["plot", "--fold", "atention"], "no module"),
        (["export", "--format", "vllm", "--out", "{}/run.json"], "nor part of a run"),
    ],
)
def test_bad_requests(default_run, capsys, arguments, message):
    assert cli.main([*(each.format(default_run[0]) for each in arguments), str(default_run[0])]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("options", [{}, {"by": "category"}, {"top_k": 2, "fold": ["layer"]}])
def test_a_plots_groups_add_up_to_each_step(default_run, options):
    groups = plots.series(decode_prof.analyze(default_run[0]), "generate", plots.Options(**options))
    steps = [
        row for row in table(default_run[0] / "steps.csv") if (row["phase"], row["traced"]) == ("generate", "true")
    ]
    assert list(sum(groups.values())) == pytest.approx([float(row["wall_us"]) for row in steps])
    assert "fold" not in options or list(groups) == ["layer_*", "lm_head", "[others]", "[idle]"]


def test_plots_are_written_and_names_stay_text(default_run, tmp_path, capsys):
    printed(capsys, "plot", default_run[0], "--out", tmp_path, "--metric", "percent")
    assert [(tmp_path / name).read_bytes()[1:4] for name in ("prefill.png", "generate.png")] == [b"PNG"] * 2
    trace = save(tmp_path / "t", Plane("/device:TPU:0", {"XLA Ops": [tpu_op("a", 0, 5, scope="$\\bad{$<b>\x1b")]}))
    printed(capsys, "plot", trace, "--out", tmp_path, "--format", "svg")
    assert "$\\bad{$<b>\\x1b" in ElementTree.parse(tmp_path / "other.svg").getroot().itertext()
    assert "\x1b" not in "".join(printed(capsys, "table", trace))


def test_the_export_has_the_form_that_vllms_scripts_read(default_run, tmp_path, capsys):
    printed(capsys, "export", default_run[0], "--format", "vllm", "--out", tmp_path / "v.json")
    document = json.loads((tmp_path / "v.json").read_text())
    assert list(document) == ["context", "prefill", *(f"decode_{number}" for number in range(1, 6))]
    assert [document["context"][key] for key in ("batch_size", "prompt_len", "num_steps")] == [1, 64, 6]
    fields = {
        "summary_stats": {"name", "cuda_time_us", "pct_cuda_time", "invocations"},
        "model_stats": {"name", "cpu_time_us", "cuda_time_us", "pct_cuda_time", "trace"},
    }
    busy_us = float(table(default_run[0] / "steps.csv")[3]["busy_us"])
    for key, wanted in fields.items():
        pending = list(document["decode_3"][key])
        assert sum(node["entry"]["cuda_time_us"] for node in pending) == pytest.approx(busy_us)
        for node in pending:
            assert set(node["entry"]) == wanted
            inner = sum(child["entry"]["cuda_time_us"] for child in node["children"])
            assert not node["children"] or inner == pytest.approx(node["entry"]["cuda_time_us"], abs=1e-3)
            pending += node["children"]
    assert [node["entry"]["invocations"] for node in document["prefill"]["summary_stats"]][:2] == [1, 4]
