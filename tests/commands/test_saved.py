import shutil

import pytest

from decode_prof import cli
from decode_prof.commands import analyze, saved, sources


@pytest.fixture
def run(default_run, tmp_path):
    return shutil.copytree(default_run[0], tmp_path / "run")


@pytest.fixture
def shown(run, capsys, monkeypatch):
    """What `table` printed, and whether it read the trace."""
    reads, read = [], analyze.read
    monkeypatch.setattr(analyze, "read", lambda *arguments, **more: reads.append(1) or read(*arguments, **more))

    def show(*options):
        reads.clear()
        assert cli.main(["table", str(run), *options]) == 0
        return capsys.readouterr(), bool(reads)

    return show


@pytest.mark.parametrize("phase", ["prefill", "generate"])
@pytest.mark.parametrize("kind", ["summary", "model", "ops", "devices"])
def test_the_cache_gives_the_table_that_the_trace_gives(run, shown, kind, phase):
    text, read = shown("--table", kind, "--phase", phase)
    (run / ".profile.json").unlink()
    assert not read and shown("--table", kind, "--phase", phase) == (text, True)


@pytest.mark.parametrize("change", ["edited", "cut", "record", "release"])
def test_a_stale_cache_is_passed_over(run, shown, monkeypatch, change):
    text, _ = shown()
    cache, record = run / ".profile.json", run / "run.json"
    if change == "release":
        monkeypatch.setattr(saved, "__version__", "99")
    elif change == "record":
        record.write_bytes(record.read_bytes().replace(b'"started": "2', b'"started": "1'))
    else:
        content = cache.read_bytes()
        cache.write_bytes(content[:999] if change == "cut" else content.replace(b"lm_head", b"lm_tail"))
    assert shown() == (text, True)


def test_other_peaks_neither_come_from_the_cache_nor_reach_it(run, shown, tmp_path, capsys):
    (peaks := tmp_path / "peaks.yml").write_text("cpu: {bandwidth_gb_per_s: 1, tflops: {f32: 1}}")
    text, _ = shown()
    assert shown("--peaks", str(peaks))[0].out != text.out
    assert cli.main(["analyze", str(run), "--peaks", str(peaks)]) == 0 and capsys.readouterr()
    assert shown() == (text, False)


def test_a_single_step_comes_from_the_trace(run):
    whole = analyze.analyze(run)
    cached = saved.profile_of(sources.find(run), lambda: whole)
    assert cached is not whole and cached.breakdowns["generate"].leaves == whole.breakdowns["generate"].leaves
    mine, theirs = (each.breakdowns["generate"].of_step(2)[0].tolist() for each in (cached, whole))
    assert mine == theirs
