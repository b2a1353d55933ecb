import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import pytest

import decode_prof
from decode_prof import cli
from tests.built import Event, Plane, gpu_trace, save, tpu_op
from tests.support import ROOT


def diff(*arguments):
    return cli.main(["diff", *map(str, arguments)])


@pytest.fixture
def traces(tmp_path):
    return [save(tmp_path / f"{scale}.xplane.pb", *gpu_trace(8, scale)) for scale in (1, 1.2)]


@pytest.mark.parametrize(
    ("order", "limit", "status"), [((0, 1), "10", 1), ((0, 1), "25%", 0), ((1, 0), "0", 0), ((0, 0), "0", 0)]
)
def test_the_gate(traces, capsys, order, limit, status):
    assert diff(*(traces[index] for index in order), "--fail-above", limit) == status
    assert capsys.readouterr().out.startswith("prefill: ")


def test_a_planted_layer_in_a_real_loop_is_named_first(tmp_path):
    weights, x = [jnp.full((1024, 1024), 1e-3) for _ in range(4)], jnp.ones(1024)

    def run(name, repeats):
        @jax.jit
        def forward(weights, x):
            for index, matrix in enumerate(weights):
                with jax.named_scope(f"layer_{index}"):
                    for _ in range(repeats if index == 2 else 1):
                        x = jnp.tanh(matrix @ x)
            return x

        forward(weights, x)
        with decode_prof.Profiler(tmp_path / name, 9) as profiler:
            for _ in range(20):
                with profiler.generate() as step:
                    step.result(forward(weights, x)).block_until_ready()
        return profiler.folder

    comparison = decode_prof.diff(run("a", 1), run("b", 41))
    first = comparison.phases["generate"].layers[0]
    assert (comparison.failures(10), first.name) == (["generate"], "layer_2")
    assert first.flops_change == pytest.approx(40 * 2 * 1024**2, rel=0.01)


def test_the_all_to_all_of_a_real_pair_is_gone(real_traces):
    comparison = decode_prof.diff(*(real_traces / f"tpu-vllm-qwen3-quant-{name}.trace.json.gz" for name in "ab"))
    gone = [cause for cause in comparison.phases["other"].ops if cause.name.startswith("all-to-all")]
    assert {cause.status for cause in gone} == {"gone"}
    assert sum(cause.change_us for cause in gone) == pytest.approx(-1343 / 2, abs=1)  # on each of two devices


@pytest.fixture
def copies(default_run, tmp_path):
    return [Path(shutil.copytree(default_run[0], tmp_path / name)) for name in ("a/1", "a/2", "b")]


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_what_else_differs_and_several_runs(copies, tmp_path, monkeypatch, capsys):
    edit(copies[2] / "config.yml", "init_weights_seed: 0", "init_weights_seed: 1")
    with monkeypatch.context() as patch:
        patch.setattr("decode_prof.commands.analyze.read", None)  # analysed runs need no trace read
        assert diff(tmp_path / "a", copies[2], "--json", tmp_path / "d.json") == 0
    found = json.loads((tmp_path / "d.json").read_text())
    assert (len(found["before"]), found["phases"]["generate"]["steps"]) == (2, [128, 64])
    assert found["differences"] == [{"key": "init_weights_seed", "before": "0", "after": "1"}]
    edit(copies[2] / "run.json", '"LIBTPU_INIT_ARGS": ""', '"LIBTPU_INIT_ARGS": "--x"')
    again = decode_prof.diff(copies[:2], copies[2])  # from the trace, since the record has changed
    assert [each.key for each in again.differences] == ["init_weights_seed", "LIBTPU_INIT_ARGS"]
    assert again.phases["generate"].layers[0].after_us == found["phases"]["generate"]["layers"][0]["after_us"]
    assert diff(copies[0], copies[2], "--vs", copies[1]) == 2
    assert "differ in" in capsys.readouterr().err


def test_what_cannot_be_compared_never_exits_0(copies, traces, tmp_path, capsys):
    unmarked = save(tmp_path / "unmarked.xplane.pb", gpu_trace()[0])
    no_ops = save(tmp_path / "host.xplane.pb", Plane("/host:CPU", {"python": [Event("generate", 0, 1)]}))
    (empty := tmp_path / "empty").mkdir()
    edit(copies[1] / "run.json", '"status": "complete"', '"status": "failed"')
    for other, status, message in [
        (unmarked, 2, "no phase in common"),
        (empty, 2, "holds no trace"),
        (tmp_path / "absent", 2, "does not exist"),
        (no_ops, 3, "no op events"),
        (copies[1], 3, "ended early"),
    ]:
        assert (diff(traces[0], other, "--fail-above", 10), message in capsys.readouterr().err) == (status, True)
    assert diff(*traces, traces[0]) == 2
    with pytest.raises(SystemExit, match="2"):
        diff(*traces, "--fail-above", "nan")


def test_names_stay_text_in_markdown_and_the_page(page, tmp_path):
    name = "`|<img src=x>@all"
    ops = [tpu_op("kept", 0, 50, scope="a"), tpu_op(name, 50, 50, scope="b")]
    sides = [save(tmp_path / f"{n}.xplane.pb", Plane("/device:TPU:0", {"XLA Ops": ops[:n]})) for n in (1, 2)]
    assert diff(*sides, "--markdown", tmp_path / "d.md", "--html", tmp_path / "d.html") == 0
    text = (tmp_path / "d.md").read_text()
    assert text.startswith("**other: slower, +100.0%")
    assert "| `'\\|<img src=x>@all in b` | `+50.0 us` | `new` |" in text
    page.goto((tmp_path / "d.html").as_uri())
    page.click("button:text-is('other, appeared')")
    assert (page.inner_text("td"), page.locator("img").count()) == (f"{name} in b", 0)


@pytest.mark.slow
def test_the_ci_recipe(tmp_path):
    (loop := tmp_path / "loop.py").write_text((ROOT / "examples/plain_jax.py").read_text())
    identity = "-c", "user.name=test", "-c", "user.email=test@example.invalid"
    for command in (["init", "-q", "-b", "main"], ["add", "."], [*identity, "commit", "-qm", "first"]):
        subprocess.run(["git", *command], cwd=tmp_path, check=True)
    edit(loop, "4 * WIDTH", "64 * WIDTH")
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}", "RUNS": "2"}
    recipe = ["bash", ROOT / "examples/ci_gate.sh", "main", "python", "loop.py"]
    done = subprocess.run(recipe, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert (done.returncode, "generate is" in done.stderr) == (1, True), done.stderr
    assert "generate: slower" in (tmp_path / "comparison.md").read_text()
