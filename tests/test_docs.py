"""The manual against the code."""

import argparse
import inspect
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import decode_prof
from decode_prof.analysis import results
from decode_prof.cli import arguments
from decode_prof.config import grid
from decode_prof.config.schema import KEYS
from decode_prof.timings.results import Figures, Prediction
from tests.support import ROOT
from tools import config_page

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
TABLES = {
    "ops.csv": results.OpRow,
    "layers.csv": results.LayerRow,
    "steps.csv": results.StepRow,
    "devices.csv": results.DeviceRow,
    "spans.csv": results.SpanRow,
    "sweep.csv": Figures,
    "A prediction": Prediction,
}
(COMMANDS,) = (each.choices for each in arguments.parser()._actions if isinstance(each, argparse._SubParsersAction))


def text(name):
    return (ROOT / "docs" / name).read_text(encoding="utf-8")


def section(name, title):
    return text(name).split(f"\n## {title}\n")[1].split("\n## ")[0]


def first_cells(page):
    return {name for cell in re.findall(r"^\| (`.*?) \|", page, re.MULTILINE) for name in re.findall(r"`(\w+)`", cell)}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page, re.MULTILINE | re.DOTALL)


def source():
    return "".join(path.read_text(encoding="utf-8") for path in (ROOT / "decode_prof").rglob("*.py"))


@pytest.mark.parametrize("name", TABLES)
def test_every_column_is_documented(name):
    assert first_cells(section("outputs.md", name)) == set(TABLES[name].__struct_fields__)


def test_every_finding_is_documented():
    ids = set(re.findall(r'(?:_finding|: )\(\s*"(\w+)"', text("../decode_prof/analysis/findings.py")))
    assert ids == first_cells(section("floors.md", "Findings"))


def test_every_check_is_documented():
    ids = set(re.findall(r'(?:Check|Gap)\(\s*"(\w+)"', source()))
    assert len(ids) > 10 and ids <= first_cells(section("outputs.md", "Checks"))


def test_every_key_is_documented():
    assert text("config.md") == config_page.page(), "run tools/config_page.py"
    assert first_cells(text("config.md")) == set(KEYS)


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_has_its_options_and_an_example(name):
    options = {option for action in COMMANDS[name]._actions for option in action.option_strings} - {"-h", "--help"}
    shared = {"--marker", "--peaks"} if name in ("table", "plot", "export") else set()
    assert set(re.findall(r"--[\w-]+", blocks(section("commands.md", name), "sh")[0])) == options - shared
    assert arguments.parse(shlex.split(COMMANDS[name].epilog)[2:]).command == name


def test_the_python_api_is_documented_as_it_is():
    page = text("python.md")
    assert all(name in page for name in decode_prof.__all__)
    for name, listed in re.findall(r"^\| `(\w+)\((.*?)\)` \|", page, re.MULTILINE):
        assert re.findall(r"(?:^|, )(\w+)", listed) == list(inspect.signature(getattr(decode_prof, name)).parameters)
    assert all(re.search(f"`{name}[=`]", page) for name in inspect.signature(decode_prof.Profiler).parameters)


def test_every_link_leads_somewhere():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\(([^):]+)\)", text(page))]
    for page, link in links + [(PAGES[0], link) for link in re.findall(r"docs/\w+\.md", source())]:
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), (page.name, link)
        titles = re.findall(r"^#+ (.*)", text(target), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles], (
            page.name,
            link,
        )


def test_every_command_line_in_the_manual_is_valid():
    script = "".join(block for page in PAGES for block in blocks(text(page), "sh")).replace("\\\n", "")
    lines = [line for line in re.findall(r"decode-prof ([^#\n]*)", script) if not re.search(r"\[|path/to", line)]
    assert len(lines) > 10
    for parsed in map(arguments.parse, map(shlex.split, lines)):
        for point in grid.points(parsed.config, parsed.overrides) if "config" in parsed else ():
            assert not isinstance(point.config, Exception), parsed


@pytest.mark.slow
def test_the_tutorial_does_what_it_says(tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    script = "".join(blocks(text("tutorial.md").split("\n## Two more jobs")[0], "sh"))
    done = subprocess.run(
        ["bash", "-ec", script], cwd=tmp_path, env=os.environ | {"PATH": path}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "Finding: Weights are converted" in done.stdout and "generate: faster" in done.stdout


@pytest.mark.slow
def test_the_python_examples_run(tmp_path):
    model = "import jax, decode_prof\nparams, prompt = jax.numpy.ones((9, 9)), jax.numpy.ones(9)\n"
    model += "prefill = generate = jax.jit(lambda params, *state: (state[0], params @ state[-1]))\n"
    examples = blocks(text("python.md") + text("../README.md"), "python")
    done = subprocess.run(
        [sys.executable, "-c", model + "".join(examples)], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0 and len(list(tmp_path.glob("profiles/mine*/report.html"))) == 2, done.stderr
