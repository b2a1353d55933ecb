"""Every command opens what earlier releases wrote. tests/stored/<format> was recorded once, and never changes."""

import json
import shutil

import pytest

import decode_prof
from decode_prof import cli
from decode_prof.record import FORMAT_VERSION
from tests.support import ROOT, table


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def stored(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / f"tests/stored/{request.param}", "profiles")
    return tmp_path / "profiles/cpu/llama-tiny/first"


def test_a_run_gives_the_tables_that_it_gave_then(stored, tmp_path):
    assert cli.main(["analyze", str(stored), "--out", "again"]) == 0
    for name in ("ops", "layers", "steps", "devices", "spans"):
        then, now = (table(folder / f"{name}.csv") for folder in (stored, tmp_path / "again"))
        assert then and [{column: row[column] for column in then[0]} for row in now] == then


@pytest.mark.parametrize(
    "words",
    ["analyze RUN", "table RUN", "plot RUN", "diff RUN RUN", "predict RUN/config.yml", "decode RUN/config.yml"]
    + [f"export RUN --format {kind} --out out.json" for kind in ("vllm", "chrome")],
)
def test_every_command_opens_it(stored, capsys, words):
    assert cli.main([word.replace("RUN", str(stored)) for word in words.split()]) == 0
    assert capsys.readouterr().out


def test_its_tables_predict_from_every_file(stored):
    keys = {"ici_tensor_parallelism": 2, "per_device_batch_size": 1.5, "max_prefill_predict_length": 16}
    result = decode_prof.predict("base.yml", keys)
    assert result.method == "interpolated" and result.layers[-1].scope == "[host]"
    run = json.loads((stored / "summary.json").read_bytes())["headline"]["time_per_token"]["median_us"]
    assert decode_prof.predict(stored / "config.yml").generate_ms == pytest.approx(run / 1e3, rel=0.5)


@pytest.mark.parametrize("name", ["run.json", "rank-0.jsonl", "calibration.json"])
def test_a_newer_format_says_to_upgrade(stored, capsys, name):
    for path in stored.parents[2].rglob(name):
        path.write_text(path.read_text().replace('"format_version":', '"format_version":9', 1).replace(":9 ", ":9"))
    assert cli.main(["predict", "base.yml"] if name == "calibration.json" else ["table", str(stored)]) == 2
    assert "upgrade" in capsys.readouterr().err
