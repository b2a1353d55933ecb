import gzip
import json
import os
import re
import shutil
import subprocess
import sys

import fsspec
import pytest

import decode_prof
from decode_prof import cli
from tests.built import Plane, gpu_trace, kernel, save, save_json, xspace
from tests.support import check_ids, table

FILES = {"report.html", "ops.csv", "layers.csv", "steps.csv", "devices.csv", "summary.json"}


def analyze(*arguments):
    return cli.main(["analyze", *map(str, arguments)])


def written(folder):
    return {path.name for path in folder.glob("[!.]*")}


def test_it_repeats_post_process_without_jax(default_run, tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "decode_prof", "analyze", default_run[0], "--out", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert not re.search(r"\| +(jax|jaxlib|tensorboard|xprof)$", done.stderr, re.MULTILINE)
    assert all((tmp_path / name).read_bytes() == (default_run[0] / name).read_bytes() for name in FILES)


def test_a_folder_above_a_run_reads_its_record(default_run):
    assert len(decode_prof.analyze(default_run[0].parents[2]).steps) == 65


@pytest.mark.parametrize(
    ("trace", "named", "out"),
    [
        ("a.xplane.pb", "a.xplane.pb", "decode_prof-a.xplane.pb"),
        ("sub/any name", "", "sub/decode_prof-any-name"),
        ("plugins/profile/s/h.xplane.pb", "", "decode_prof-s--h.xplane.pb"),
        ("plugins/profile/s/h.xplane.pb", "plugins/profile/s", "decode_prof-s--h.xplane.pb"),
    ],
)
def test_results_go_beside_the_trace(tmp_path, trace, named, out):
    save(tmp_path / trace, *gpu_trace())
    assert analyze(tmp_path / named) == analyze(tmp_path / named) == 0
    assert written(tmp_path / out) == FILES


def test_only_what_we_wrote_is_replaced(tmp_path, capsys):
    out = tmp_path / "out"
    for scale in (1, 2):
        assert analyze(save(tmp_path / "t", *gpu_trace(scale=scale)), "--out", out, "--only", "ops") == 0
    assert (written(out), table(out / "ops.csv")[0]["total_us"]) == ({"ops.csv"}, "200")
    (out / "steps.csv").write_text("mine")
    assert analyze(tmp_path / "t", "--out", out) == 2
    assert "steps.csv was not written by decode_prof" in capsys.readouterr().err
    assert (written(out), (out / "steps.csv").read_text()) == ({"ops.csv", "steps.csv"}, "mine")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--only", "opps"], "not one of ops"),
        (["--out", "plugins/profile/x"], "inside"),
        (["--out", "t/x"], "cannot write"),
    ],
)
def test_bad_options(tmp_path, monkeypatch, capsys, options, message):
    monkeypatch.chdir(tmp_path)
    assert analyze(save(tmp_path / "t", *gpu_trace()), *options) == 2
    assert message in capsys.readouterr().err


def test_the_json_twin_and_a_viewers_caches_are_passed_over(tmp_path):
    session = save(tmp_path / "plugins/profile/s/h.xplane.pb", *gpu_trace()).parent
    save_json(session / "h.trace.json.gz", *gpu_trace(scale=3))
    save_json(session / "perfetto_trace.json.gz", *gpu_trace(scale=3))
    save(session / "ALL_HOSTS.op_stats.pb", *gpu_trace(scale=3))
    assert [op.total_us for op in decode_prof.analyze(tmp_path).ops] == [100, 200]


@pytest.mark.parametrize(
    "names",
    [
        ["plugins/profile/b/h.xplane.pb", "plugins/profile/a/h.xplane.pb"],
        ["host_7.1700000000111.pt.trace.json", "host_7.1700000999111.pt.trace.json"],
        ["tp4/h.xplane.pb", "tp8/h.xplane.pb"],
    ],
)
def test_of_several_captures_the_newest_is_read(tmp_path, names):
    for age, name in enumerate(names):
        os.utime(save(tmp_path / name, *gpu_trace(scale=age + 1)), (age, age))
    profile = decode_prof.analyze(tmp_path)
    assert [op.total_us for op in profile.ops] == [200, 400]
    (note,) = [check.message for check in profile.checks if check.id == "several_captures"]
    assert names[0].removesuffix("/h.xplane.pb") in note.split("To read another")[1]


def test_rank_folders_are_one_capture(tmp_path):
    for rank in range(2):
        save(tmp_path / f"rank_{rank}/trace.pt.trace.json", *gpu_trace(scale=rank + 1))
    profile = decode_prof.analyze(tmp_path)
    assert [(step.devices, step.wall_us, step.busy_us) for step in profile.steps] == [(2, 200, 150)] * 3
    assert "several_captures" not in check_ids(profile)


@pytest.mark.parametrize(
    ("content", "status"), [(b"", 2), (xspace(*gpu_trace())[:50], 2), (xspace(Plane("/host:CPU")), 3)]
)
def test_one_bad_host_is_named_and_nothing_is_written(tmp_path, capsys, content, status):
    save(tmp_path / "in/good.xplane.pb", *gpu_trace())
    (tmp_path / "in/worker-3.xplane.pb").write_bytes(content)
    assert analyze(tmp_path / "in", "--out", tmp_path / "out") == status
    assert "worker-3" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(("name", "message"), [("gone", "does not exist"), ("", "holds no trace")])
def test_nothing_to_read(tmp_path, capsys, name, message):
    assert analyze(tmp_path / name) == 2
    assert message in capsys.readouterr().err


def test_a_remote_folder(tmp_path, monkeypatch):
    fsspec.filesystem("memory").pipe("/bucket/run/plugins/profile/s/h.xplane.pb", gzip.compress(xspace(*gpu_trace())))
    monkeypatch.chdir(tmp_path)
    assert analyze("memory://bucket/run") == 0
    assert [row["total_us"] for row in table("decode_prof-run/ops.csv")] == ["100", "200"]
    assert analyze("memory://bucket/none") == analyze("nosuch://bucket") == 2


def test_names_stay_text(tmp_path, capsys):
    names = ["=cmd|' /C calc'!A0", "\x1b[2J[bold]x", 'a,"b"\r\nc']
    device = Plane("/device:GPU:0", {"Stream #1": [kernel(name, 10 * i, 9 - i, i) for i, name in enumerate(names)]})
    assert analyze(save(tmp_path / "t", device), "--out", tmp_path) == 0
    assert r"\x1b[2J[bold]x" in capsys.readouterr().out
    assert [row["op"] for row in table(tmp_path / "ops.csv")] == [f"'{names[0]}", names[1], 'a,"b" \nc']


def test_a_run_that_lost_its_trace(default_run, tmp_path, capsys):
    shutil.copy(default_run[0] / "run.json", tmp_path)
    assert analyze(tmp_path) == 2
    assert "plugins/profile/decode" in capsys.readouterr().err
    (tmp_path / "run.json").write_text(json.dumps({"format_version": 1}))
    assert analyze(tmp_path) == 2
