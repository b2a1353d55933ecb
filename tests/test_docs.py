"""The manual against the code."""

import re

import pytest

from decode_prof.analysis import results
from tests.support import ROOT

TABLES = {
    "ops": results.OpRow,
    "layers": results.LayerRow,
    "steps": results.StepRow,
    "devices": results.DeviceRow,
    "spans": results.SpanRow,
}


def first_cells(text):
    return {name for cell in re.findall(r"^\| (`.*?) \|", text, re.MULTILINE) for name in re.findall(r"`(\w+)`", cell)}


@pytest.mark.parametrize("name", TABLES)
def test_every_column_is_documented(name):
    section = (ROOT / "docs/outputs.md").read_text(encoding="utf-8").split(f"## {name}.csv")[1].split("\n## ")[0]
    assert first_cells(section) == set(TABLES[name].__struct_fields__)


def test_every_finding_is_documented():
    source = (ROOT / "decode_prof/analysis/findings.py").read_text(encoding="utf-8")
    ids = set(re.findall(r'(?:_finding|: )\(\s*"(\w+)"', source))
    assert ids == first_cells((ROOT / "docs/floors.md").read_text(encoding="utf-8").split("## Findings")[1])


def test_every_check_is_documented():
    source = "".join(path.read_text(encoding="utf-8") for path in (ROOT / "decode_prof").rglob("*.py"))
    ids = set(re.findall(r'(?:Check|Gap)\(\s*"(\w+)"', source))
    assert ids <= first_cells((ROOT / "docs/analyze.md").read_text(encoding="utf-8"))
    assert len(ids) > 10
