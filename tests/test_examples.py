import subprocess
import sys

import pytest

from tests.support import ROOT, table


@pytest.mark.parametrize(
    ("name", "traced", "scope", "spans"),
    [
        ("plain_jax", 5, "layer_3/mlp", set()),
        ("flax_model", 5, "blocks_2/cell/dense_h", {"forward", "launch", "sample"}),
        ("server", 10, "layer_2", {"request", "schedule", "weights.update", "weights.read"}),
    ],
)
def test_an_example_gets_its_steps_layers_and_spans(tmp_path, name, traced, scope, spans):
    done = subprocess.run([sys.executable, ROOT / f"examples/{name}.py", tmp_path], capture_output=True, text=True)
    assert (done.returncode, "decode_prof:" in done.stderr) == (0, False), done.stderr
    steps = [row for row in table(tmp_path / "steps.csv") if row["phase"] == "generate"]
    assert sum(row["traced"] == "true" for row in steps) == traced < len(steps)
    assert all(float(row["wall_us"]) > 0 for row in steps)
    assert scope in {row["scope"] for row in table(tmp_path / "layers.csv")}
    assert not spans or spans <= {row["name"] for row in table(tmp_path / "spans.csv")}
