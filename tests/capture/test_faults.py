"""Whatever goes wrong with profiling, the user's loop goes on."""

import errno
import signal
import subprocess
import sys
import types
from pathlib import Path

import jax
import pytest

import decode_prof
from decode_prof import Profiler, run_folder
from decode_prof.capture import tracers
from tests.capture.test_profiler import loop
from tests.support import by, check_ids, marked_steps


def test_an_unusable_path_is_refused_and_wedges_nothing(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(decode_prof.InputError, match="cannot write"):
        loop(tmp_path / "file/run", 2)
    assert len(marked_steps(loop(tmp_path / "good", 2).folder)) == 3


@pytest.mark.parametrize(
    ("options", "message"),
    [({"steps": -1}, "steps=-1"), ({"steps": 5, "period": 3}, "period"), ({"profiler": "perf"}, "perf")],
)
def test_bad_switches(tmp_path, options, message):
    with pytest.raises(decode_prof.InputError, match=message):
        Profiler(tmp_path, **options)


def test_two_profilers(tmp_path):
    with Profiler(tmp_path / "a", 0), pytest.raises(decode_prof.InputError, match="another Profiler"):
        loop(tmp_path / "b", 1)
    with jax.profiler.trace(tmp_path / "c"), pytest.raises(decode_prof.InputError, match="already running"):
        loop(tmp_path / "b", 1)
    assert not (tmp_path / "b").exists()


def test_a_window_that_jax_has_taken_is_skipped(tmp_path):
    def intrude(index):
        if index in (2, 6):
            jax.profiler.start_trace(tmp_path / "theirs") if index == 2 else jax.profiler.stop_trace()

    profiler = loop(tmp_path / "ours", 2, steps=10, period=4, during=intrude)
    assert [step.step for step in profiler.profile.steps if step.traced] == [0, 0, 1, 8, 9]
    assert (len(profiler.errors), "profiler_fault" in check_ids(profiler.profile)) == (1, True)


def test_a_full_disk_loses_one_window_and_no_more(tmp_path, monkeypatch):
    full, replace = [True], Path.replace

    def refuse(path, target):
        if full:
            raise OSError(errno.ENOSPC, "No space left on device")
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", refuse)
    profiler = loop(tmp_path, 2, period=4, during=lambda index: index == 3 and full.clear())
    assert "No space left" in by(profiler.profile.checks, "id")["profiler_fault"].message
    assert [step.step for step in profiler.profile.steps if step.traced] == [4, 5]
    assert [path.name for path in (tmp_path / "plugins/profile").iterdir()] == ["step-0000004"]


def test_spans_that_cannot_be_written_are_reported(tmp_path, monkeypatch):
    if not Path("/dev/full").exists():
        pytest.skip("needs /dev/full")
    opener = Path.open
    monkeypatch.setattr(
        Path,
        "open",
        lambda p, *a, **k: opener(Path("/dev/full") if a == ("wb",) and p.suffix == ".jsonl" else p, *a, **k),
    )
    profiler = loop(tmp_path, 1, during=lambda _: decode_prof.instant("tick"))
    assert ([error.errno for error in profiler.errors], len(profiler.profile.steps)) == ([errno.ENOSPC], 9)


def test_a_trace_too_large_to_serialize(tmp_path, monkeypatch):
    session = tracers._jax_session
    monkeypatch.setattr(
        tracers, "_jax_session", lambda: session() and types.SimpleNamespace(stop=lambda: session().stop()[:0])
    )
    assert "2 GB" in str(loop(tmp_path, 1).errors[0])
    assert not tracers.jax_is_tracing()


KILLED = """
import os, sys, time, jax, decode_prof
def crash(*_):
    time.sleep(1)
    os.kill(os.getpid(), 9)
from decode_prof.capture.tracers import Xplane
Xplane.stop = crash
with decode_prof.Profiler(sys.argv[1], 3) as profiler:
    while True:
        with decode_prof.trace_scope("work"):
            pass
        with profiler.generate() as step:
            step.result(jax.numpy.ones(3))
"""


def test_a_kill_while_the_trace_stops_keeps_the_spans_and_the_times(tmp_path):
    assert subprocess.run([sys.executable, "-c", KILLED, tmp_path], timeout=120).returncode == -signal.SIGKILL
    with run_folder.spans_file(tmp_path, 0).open("ab") as file:
        file.write(b'["cut sho')
    profile = decode_prof.analyze(tmp_path)
    assert ([(span.name, span.count) for span in profile.spans], len(profile.steps)) == ([("work", 3)], 3)
    assert {"incomplete_run", "open_spans"} <= check_ids(profile)


def test_a_compile_cache_that_may_hold_old_names_is_reported(tmp_path, monkeypatch):
    settings = {"jax_compilation_cache_dir": "somewhere", "jax_compilation_cache_include_metadata_in_key": False}
    monkeypatch.setattr(type(jax.config), "values", property(lambda _: settings))
    assert "stale_names" in check_ids(loop(tmp_path, 1).profile)


def test_nsys_is_refused_without_cuda(tmp_path):
    with pytest.raises(decode_prof.InputError, match="needs CUDA"):
        loop(tmp_path / "run", 1, profiler="nsys")
    assert not (tmp_path / "run").exists()


def test_nsys_brackets_the_same_window(tmp_path, monkeypatch):
    """With stand-ins for CUDA and NVTX."""
    calls = []
    runtime = types.SimpleNamespace(
        cudaProfilerStart=lambda: calls.append("("), cudaProfilerStop=lambda: calls.append(")")
    )
    monkeypatch.setattr(tracers, "_cuda_runtime", lambda: runtime)
    monkeypatch.setattr(tracers.names, "platform", lambda _: "cuda")
    monkeypatch.setitem(sys.modules, "nvtx", types.SimpleNamespace(annotate=calls.append))
    profile = loop(tmp_path, 2, skip=3, profiler="nsys").profile
    assert calls == ["(", "prefill", ")", "(", "generate", "generate", ")"]
    assert ([step.step for step in profile.steps if step.traced], profile.ops) == ([0, 3, 4], [])
