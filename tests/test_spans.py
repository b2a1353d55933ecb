import asyncio
import concurrent.futures
import itertools
import json
import subprocess
import sys
import time

import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import decode_prof
from decode_prof import Profiler, atrace_scope, cli, instant, span_file, trace_perf, trace_scope
from decode_prof.analysis import host_spans
from tests.capture.test_profiler import loop, step_function
from tests.support import by, table


def rows(folder):
    return span_file.parse((folder / "spans/rank-0.jsonl").read_bytes(), "").rows


@pytest.fixture
def ticks(monkeypatch):
    """Each reading of the spans' clock is a microsecond later."""
    monkeypatch.setattr("decode_prof.spans.perf_counter_ns", itertools.count(1000, 1000).__next__)


def test_with_no_profiler_they_do_nothing_and_import_no_jax():
    script = """
import asyncio, sys, decode_prof
async def main():
    async with decode_prof.atrace_scope("a"):
        with decode_prof.trace_scope("b", request=1):
            decode_prof.instant("c")
            assert "jax" not in sys.modules
            raise KeyError
try:
    asyncio.run(main())
except KeyError:
    sys.exit(7)
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 7


def test_nesting_arguments_and_exceptions(tmp_path, ticks):
    @trace_perf
    def fail():
        raise KeyError

    with Profiler(tmp_path, steps=0):
        with trace_scope("outer", "scheduler", {"request": 7}):
            with trace_scope("inner", size=np.int64(2)), pytest.raises(KeyError):
                fail()
            instant("point")
        with trace_scope("=after"):
            pass
    assert [(row.name.split(".")[-1], row.args, row.error) for row in rows(tmp_path)] == [
        ("fail", {"request": 7, "size": 2}, "KeyError"),
        ("inner", {"request": 7, "size": 2}, None),
        ("point", {"request": 7}, None),
        ("outer", {"request": 7}, None),
        ("=after", None, None),
    ]
    found = {row["name"]: (row["count"], row["total_us"], row["self_us"]) for row in table(tmp_path / "spans.csv")}
    assert [found[name] for name in ("outer", "inner", "point", "'=after")] == [
        ("1", "6", "3"),
        ("1", "3", "2"),
        ("1", "", ""),
        ("1", "1", "1"),
    ]


def test_interleaved_tasks_keep_their_own_arguments_and_time(tmp_path, ticks):
    @trace_perf("fetch", "io")
    async def fetch():
        await asyncio.sleep(0)

    async def request(number):
        async with atrace_scope("request", id=number):
            await fetch()
            instant("done", number=number)

    async def main():
        with trace_scope("batch"):
            await asyncio.gather(request(1), request(2))

    with Profiler(tmp_path, steps=0) as profiler:
        asyncio.run(main())
    assert [row.args for row in rows(tmp_path) if row.name == "done"] == [{"id": n, "number": n} for n in (1, 2)]
    # batch 1-12; requests 2-8 and 4-11; fetches 3-6 and 5-9
    spans = {span.name: (span.total_us, span.self_us) for span in profiler.profile.spans}
    assert spans == {"request": (13, 6), "batch": (11, 2), "fetch": (7, 7), "done": (None, None)}


def test_threads_lose_nothing_and_do_not_nest(tmp_path):
    def work(number):
        with trace_scope("thread", number=number):
            for _ in range(5000):
                with trace_scope("tick"):
                    pass

    with Profiler(tmp_path, steps=0) as profiler, concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    numbers = [row.args["number"] for row in rows(tmp_path) if row.name == "tick"]
    spans = by(profiler.profile.spans, "name")
    assert np.bincount(numbers).tolist() == [5000] * 4
    assert spans["thread"].self_us == pytest.approx(spans["thread"].total_us - spans["tick"].total_us, abs=0.01)


def test_any_argument_can_be_recorded(tmp_path):
    class Hostile:
        def __str__(self):
            raise ValueError

    circle = []
    circle.append(circle)
    with Profiler(tmp_path, steps=0) as profiler:
        for value in (jnp.ones((2, 3)), Hostile(), "\udc80", circle, float("nan"), {(1, 2): 3}):
            instant("odd", value=value)
    assert [row.args["value"] for row in rows(tmp_path)] == [
        "float32[2, 3]",
        "Hostile",
        "\\udc80",
        "[[...]]",
        None,
        {"(1, 2)": 3},
    ]
    assert not profiler.errors + profiler.hook_errors


@given(st.lists(st.tuples(st.integers(1, 40), st.integers(1, 20)), max_size=8))
def test_self_time_is_the_time_that_no_child_covers(children):
    parent = span_file.Row("parent", "", 0, 50, 1)
    others = [
        span_file.Row("child", "", at, at + size, -1 - n, parent=(1, 0))
        for n, (at, size) in enumerate(sorted(children))
    ]
    uncovered = sum(all(not at <= moment < at + size for at, size in children) for moment in range(50))
    assert host_spans.self_times([parent, *others])[0] == uncovered


def test_spans_lie_on_the_timeline_and_explain_idle_time(tmp_path):
    from jax.profiler import ProfileData

    x = step_function(jnp.eye(256))
    with Profiler(tmp_path, 4) as profiler, trace_scope("generate", note="a#b"):  # a span may share a marker's name
        for _ in range(6):
            with trace_scope("schedule"):
                time.sleep(0.05)
            with trace_scope("around"), profiler.generate() as step:
                step.result(step_function(x)).block_until_ready()
    profile = profiler.profile
    idle = {span.name: span.device_idle_us for span in profile.spans}
    assert idle["schedule"] >= 3 * 50_000 > 3 * idle["around"]
    assert "span schedule" in by(profile.findings, "id")["host_bound"].evidence
    planes = {plane.name: plane for plane in ProfileData.from_file(str(next(tmp_path.glob("**/*.pb")))).planes}
    drawn, host = (
        [e for line in planes[name].lines for e in line.events] for name in ("/device:CUSTOM:spans", "/host:CPU")
    )
    assert (drawn[0].name, dict(drawn[0].stats)["note"]) == ("generate", "a#b")
    for span, marker in zip(
        (e for e in drawn if e.name == "around"), (e for e in host if e.name == "generate"), strict=True
    ):
        assert span.start_ns - 1e6 < marker.start_ns < marker.end_ns < span.end_ns + 1e6


RANK = """
import sys, jax, jax.numpy as jnp, decode_prof, pathlib, time
rank, step = int(sys.argv[2]), jax.jit(lambda x: x @ x)
x, record = step(jnp.eye(64)), pathlib.Path(sys.argv[1], "run.json")
while rank and not (record.exists() and '"complete"' in record.read_text()):  # so late that rank 0 is done
    time.sleep(0.01)
with decode_prof.Profiler(sys.argv[1], 2, rank=rank, ranks=2) as profiler:
    for _ in range(2):
        with decode_prof.trace_scope("work", rank=rank), profiler.generate() as marked:
            marked.result(step(x)).block_until_ready()
"""


def test_ranks_share_a_folder_and_a_clock(tmp_path):
    ranks = [subprocess.Popen([sys.executable, "-c", RANK, tmp_path / "run", str(rank)]) for rank in (1, 0)]
    assert [rank.wait(180) for rank in ranks] == [0, 0]
    assert table(tmp_path / "run/spans.csv")[0]["count"] == "4"
    assert cli.main(["export", str(tmp_path / "run"), "--format", "chrome", "--out", str(tmp_path / "all.json")]) == 0
    events = json.loads((tmp_path / "all.json").read_text())["traceEvents"]
    pids = {event["args"]["name"]: event["pid"] for event in events if event["name"] == "process_name"}
    first, second = ([e for e in events if e["ph"] == "X" and e["pid"] == pids[f"rank {n}"]] for n in (0, 1))
    assert max(event["ts"] + event["dur"] for event in first) < min(event["ts"] for event in second)
    for mine in (first, second):
        works, products = ([e for e in mine if wanted in (e["name"], e["cat"])] for wanted in ("work", "matmul"))
        for work, op in zip(works, products, strict=True):
            assert work["ts"] - 1000 < op["ts"] < work["ts"] + work["dur"] + 1000


def test_no_row_of_the_export_has_events_that_cross(tmp_path):
    async def task(delay):
        await asyncio.sleep(delay)
        with trace_scope("task"):
            await asyncio.sleep(0.004)

    async def tasks():
        await asyncio.gather(*(task(number / 1000) for number in range(9)))

    loop(tmp_path, 3, during=lambda _: asyncio.run(tasks()))
    assert cli.main(["export", str(tmp_path), "--format", "chrome", "--out", str(tmp_path / "all.json")]) == 0
    events = [event for event in json.loads((tmp_path / "all.json").read_text())["traceEvents"] if event["ph"] == "X"]
    assert sum(event["name"] == "task" for event in events) == 72
    assert sum("scope" in event["args"] for event in events) == sum(
        op.count for op in decode_prof.analyze(tmp_path).ops
    )
    for a, b in itertools.permutations(events, 2):
        assert a["tid"] != b["tid"] or not a["ts"] < b["ts"] < a["ts"] + a["dur"] - 1e-4 < b["ts"] + b["dur"] - 2e-4


def test_many_spans_are_summed_by_another_process(tmp_path, monkeypatch):
    monkeypatch.setattr("decode_prof.commands.analyze.process", None)
    with Profiler(tmp_path, steps=0) as profiler:
        for _ in range(200_000):
            with trace_scope("tick"):
                pass
    assert (table(tmp_path / "spans.csv")[0]["count"], profiler.hook_errors) == ("200000", [])


def test_a_rank_other_than_0_alone(tmp_path):
    loop(tmp_path, 2, rank=3, during=lambda _: instant("tick"))
    profile = decode_prof.analyze(tmp_path)
    assert ([step.step for step in profile.steps], profile.spans[0].count) == ([0, 0, 1], 8)
