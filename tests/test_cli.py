"""The command line as a process, in surroundings that go wrong."""

import os
import re
import shutil
import subprocess
import sys
from importlib import metadata

import pytest

from decode_prof import cli
from tests.support import SMALL, command

TYPED = [f"{key}={value}" for key, value in SMALL.items()]
ASCII = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}


def process(*arguments, through=(), **options):
    words = [*through, sys.executable, "-m", "decode_prof", *map(str, arguments)]
    return subprocess.run(words, stderr=subprocess.PIPE, text=True, **options)


@pytest.fixture
def run(default_run, tmp_path):
    return shutil.copytree(default_run[0], tmp_path / "run")


def test_the_version(capsys):
    with pytest.raises(SystemExit):
        cli.main(["--version"])
    assert capsys.readouterr().out == f"decode-prof {metadata.version('decode-prof')}\n"


@pytest.mark.parametrize("arguments", [["--help"], ["decode", "base.yml", "profiler_step=5"]])
def test_help_and_config_errors_load_nothing_heavy(arguments):
    done = command("decode_prof", *arguments, env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert "argparse" in done.stderr and not re.search(r"\| +(numpy|jax)$", done.stderr, re.MULTILINE)


def test_a_closed_pipe_changes_neither_the_files_nor_the_status(run, tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    done = process("analyze", run, "--out", tmp_path / "out", stdout=writer)
    os.close(writer)
    assert (done.returncode, done.stderr) == (0, "") and (tmp_path / "out/report.html").exists()


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")  # noqa: PTH110
def test_a_full_disk_under_stdout(run):
    with open("/dev/full", "w") as full:  # noqa: PTH123
        done = process("table", run, stdout=full)
    assert done.returncode == 2 and done.stderr.endswith("left on device.\n") and "Traceback" not in done.stderr


def test_a_write_that_fails_midway_leaves_every_file_whole(run):
    before = {path: path.read_bytes() for path in run.glob("[!.]*") if path.is_file()}
    done = process("analyze", run, through=["bash", "-c", 'ulimit -f 4 && exec "$@"', "-"])  # KiB
    assert (done.returncode, done.stderr.count("\n")) == (2, 1) and "cannot write" in done.stderr
    assert {path: path.read_bytes() for path in run.glob("[!.]*") if path.is_file()} == before
    assert not list(run.glob(".*.csv.*"))


@pytest.mark.parametrize("name", ["decode", "sweep", "calibrate"])
def test_a_folder_that_cannot_be_written(capsys, name):
    assert cli.main([name, "base.yml", "base_output_directory=/proc/profiles"]) == 2  # not even by root
    assert "cannot write to /proc/profiles" in capsys.readouterr().err


def test_an_ascii_locale_and_secrets_in_the_environment(tmp_path):
    (tmp_path / "config.yml").write_text("prompt: café\n", encoding="utf-8")
    secrets = dict.fromkeys(("HF_TOKEN", "AWS_SECRET_ACCESS_KEY", "JAX_SECRET"), "hunter2-0f9c")
    options = {"cwd": tmp_path, "env": os.environ | ASCII | secrets}
    done = command("decode_prof", "decode", "config.yml", *TYPED, "profile_python=true", **options)
    assert done.returncode == 0 and done.stdout.isascii() and "###" in done.stdout, done.stderr
    files = [path for path in (tmp_path / "profiles").rglob("*") if path.is_file()]
    contents = [path.read_bytes() for path in files]
    assert any("café".encode() in each for each in contents) and not any(b"hunter2" in each for each in contents)
    (tmp_path / "config.yml").write_text("base_output_directory: café\n", encoding="utf-8")
    done = command("decode_prof", "decode", "config.yml", **options)
    assert done.returncode == 2 and "PYTHONUTF8=1" in done.stderr


def test_yaml_runs_no_code(tmp_path, capsys):
    path = tmp_path / "config.yml"
    path.write_text(f'profiler_steps: !!python/object/apply:os.mkdir ["{tmp_path}/ran"]\n')
    assert cli.main(["predict", str(path)]) == 2 and not (tmp_path / "ran").exists()
