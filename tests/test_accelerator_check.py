import json
import subprocess
import sys

import pytest

from tests.support import ROOT


@pytest.mark.slow
def test_it_passes_on_cpu_and_leaves_traces_and_figures(tmp_path):
    done = subprocess.run(
        [sys.executable, ROOT / "tools/accelerator_check.py", tmp_path], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    figures = json.loads((tmp_path / "figures.json").read_text())
    assert figures["default"]["generate_us"] > 0
    assert {path.parents[3].name for path in tmp_path.rglob("*.xplane.pb")} == figures.keys()
