"""The window, on a plain JAX loop that never waits for the device."""

import collections
import concurrent.futures
import json
import threading
import time

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import decode_prof
from decode_prof import Profiler
from decode_prof.capture.options import options_from
from decode_prof.capture.tracers import Xplane
from decode_prof.config.load import load
from tests.support import by, check_ids, host_events, marked_steps, table


@jax.jit
def step_function(x):
    with jax.named_scope("block"):
        return jnp.tanh(x @ x)


def loop(folder, window, steps=8, during=lambda index: None, **options):
    x = step_function(jnp.eye(256)).block_until_ready()
    with Profiler(folder, window, **options) as profiler:
        with profiler.prefill(batch=2, tokens=9) as step:
            x = step.result(step_function(step_function(x)))
        for index in range(steps):
            with profiler.generate(batch=2, tokens=2, cache_length=10 + index) as step:
                during(index)
                x = step.result(step_function(x))
    return profiler


def recorded(folder):
    return json.loads((folder / "run.json").read_text())


@pytest.fixture
def stops(monkeypatch):
    calls, stop = [], Xplane.stop
    monkeypatch.setattr(Xplane, "stop", lambda *arguments: calls.append(stop(*arguments)))
    return calls


@pytest.mark.parametrize("count", [1, 3, 8])
def test_exactly_the_first_steps_are_traced(tmp_path, stops, count):
    loop(tmp_path, count)
    assert marked_steps(tmp_path) == [("prefill", 0), *(("generate", index) for index in range(count))]
    assert len(stops) == 1
    profile = decode_prof.analyze(tmp_path)
    events = collections.Counter(stats["hlo_op"] for _, stats, _ in host_events(tmp_path) if "hlo_op" in stats)
    prefill, generate = by(profile.ops, "op", "prefill"), by(profile.ops, "op", "generate")
    assert {op: (prefill[op].count, generate[op].count) for op in events} == dict.fromkeys(events, (2, count))
    assert set(events.values()) == {2 + count}
    assert [step.traced for step in profile.steps] == [True] * (1 + count) + [False] * (8 - count)
    assert all(step.wall_us > 0 for step in profile.steps)


def test_markers_carry_their_details(tmp_path):
    loop(tmp_path, 2)
    stats = [stats for name, stats, _ in host_events(tmp_path) if name == "generate"][1]
    assert [stats[name] for name in ("step", "batch", "tokens", "cache_length")] == [1, 2, 2, 11]


def test_skipped_steps_are_in_neither_capture(tmp_path, stops):
    loop(tmp_path, 2, skip=3)
    assert marked_steps(tmp_path / "plugins/profile/prefill") == [("prefill", 0)]
    assert marked_steps(tmp_path / "plugins/profile/generate") == [("generate", 3), ("generate", 4)]
    assert len(stops) == 2
    assert {(op.phase, op.count) for op in decode_prof.analyze(tmp_path).ops} == {("prefill", 2), ("generate", 2)}


def test_stopping_is_in_no_step(tmp_path, monkeypatch):
    """The clock jumps by an hour while the trace is being saved."""
    jump, stop, now = [0], Xplane.stop, time.perf_counter_ns
    monkeypatch.setattr("decode_prof.capture.clock.StepClock.__init__.__defaults__", (lambda: now() + sum(jump),))
    monkeypatch.setattr(Xplane, "stop", lambda *arguments: (stop(*arguments), jump.append(3600 * 10**9)))
    loop(tmp_path, 2, skip=1)
    assert len(jump) == 3
    assert max(step["wall_ns"] for step in recorded(tmp_path)["steps"]) < 3600 * 10**9


def test_a_window_longer_than_the_loop(tmp_path):
    loop(tmp_path, 50, steps=3)
    assert len(marked_steps(tmp_path)) == 4
    assert "short_window" in check_ids(decode_prof.analyze(tmp_path))


@pytest.mark.parametrize(("error", "status"), [(ValueError, "failed"), (KeyboardInterrupt, "interrupted")])
def test_a_fault_in_the_window_keeps_the_trace_and_the_times(tmp_path, stops, error, status):
    def fail(index):
        if index == 2:
            raise error

    with pytest.raises(error):
        loop(tmp_path, 5, during=fail)
    assert (len(stops), recorded(tmp_path)["status"]) == (1, status)
    profile = decode_prof.analyze(tmp_path)
    assert [(step.step, step.busy_us > 0) for step in profile.steps] == [(0, True), (0, True), (1, True)]
    assert "incomplete_run" in check_ids(profile)


def test_a_failed_hook_loses_nothing(tmp_path):
    seen = []
    profiler = loop(tmp_path, 1, post_process=[lambda _: 1 / 0, lambda folder: seen.extend(marked_steps(folder))])
    assert seen == [("prefill", 0), ("generate", 0)]
    assert [type(error) for error in profiler.hook_errors] == [ZeroDivisionError]


def test_compilation_names_its_step_and_function(tmp_path):
    def fresh(index):
        def latecomer():
            return jnp.arange(7) * index

        return index in (1, 6) and jax.jit(latecomer)()

    checks = by(loop(tmp_path, 3, during=fresh).profile.checks, "id")
    assert "generate step 1 (jit(latecomer))" in checks["compilation"].message
    assert "generate step 6 (jit(latecomer))" in checks["untraced_compilation"].message


def test_a_step_with_no_ops_is_reported(tmp_path):
    x = step_function(jnp.eye(256))
    with Profiler(tmp_path, 2) as profiler:
        for work in (step_function, lambda x: x):
            with profiler.generate() as step:
                step.result(work(x))
    assert "no ops for generate step 1" in by(profiler.profile.checks, "id")["window"].message


def test_a_trace_with_the_wrong_number_of_steps_is_refused(tmp_path):
    loop(tmp_path / "three", 3)
    loop(tmp_path / "two", 2)
    (tmp_path / "three/run.json").replace(tmp_path / "two/run.json")
    with pytest.raises(decode_prof.CaptureError, match=r"3 generate steps, but .* 2 generate"):
        decode_prof.analyze(tmp_path / "two")


def test_python_is_traced_only_on_request(tmp_path):
    loop(tmp_path / "off", 1)
    loop(tmp_path / "on", 1, profile_python=True)
    traced = [any(name.startswith("$") for name, _, _ in host_events(tmp_path / each)) for each in ("off", "on")]
    assert traced == [False, True]


def test_options_come_from_the_config_zeros_included():
    keys = [
        "tpu_trace_mode=TRACE_ONLY_XLA",
        "tpu_num_sparse_cores_to_trace=0",
        "profiler_advanced_configuration={a: 2}",
    ]
    options = options_from(load("base.yml", [*keys, "profiler_host_tracer_level=0", "profiler_hlo_proto=false"]))
    assert options.advanced_configuration == {
        "a": 2,
        "tpu_trace_mode": "TRACE_ONLY_XLA",
        "tpu_num_sparse_cores_to_trace": 0,
    }
    assert (options.host_tracer_level, options.enable_hlo_proto) == (0, False)


def test_periodic_windows_have_a_capture_each(tmp_path):
    profile = loop(tmp_path, 2, steps=9, period=4).profile
    captures = sorted((tmp_path / "plugins/profile").iterdir())
    assert [[step for name, step in marked_steps(each) if name == "generate"] for each in captures] == [
        [0, 1],
        [4, 5],
        [8],
    ]
    assert [step.step for step in profile.steps if step.traced] == [0, 0, 1, 4, 5, 8]
    assert [step.step for step in decode_prof.analyze(captures[1]).steps] == [4, 5]


def test_another_thread_opens_a_window(tmp_path):
    x = step_function(jnp.eye(256))
    with Profiler(tmp_path, steps=0) as profiler:
        for index in range(9):
            if index == 3:
                (asker := threading.Thread(target=profiler.request, args=(3,))).start()
                asker.join()
            with (profiler.prefill, profiler.generate, profiler.mixed)[index % 3](batch=np.int32(index)) as step:
                x = step.result(step_function(x))
    assert [step.batch for step in profiler.profile.steps if step.busy_us] == [3, 4, 5, 6, 7]
    assert set(profiler.profile.breakdowns) == {"prefill", "generate", "mixed"}


def test_prefill_and_generate_on_their_own_threads(tmp_path):
    x, other = step_function(jnp.eye(256)), jax.jit(lambda x: x @ x + 1)
    other(x)
    with Profiler(tmp_path, 4) as profiler:

        def work(marker, function):
            for _ in range(12):
                with marker() as step:
                    step.result(function(x)).block_until_ready()

        with concurrent.futures.ThreadPoolExecutor() as pool:
            list(pool.map(work, (profiler.prefill, profiler.generate), (other, step_function)))
    assert [step.step for step in profiler.profile.steps if step.traced and step.phase == "generate"] == [0, 1, 2, 3]
    assert "window" in check_ids(profiler.profile, "ok")


def test_the_host_runs_ahead_and_outputs_may_be_donated(tmp_path):
    slow = jax.jit(lambda cache: (cache + 1, (cache @ cache)[0, 0]), donate_argnums=0)
    cache, _ = jax.block_until_ready(slow(jnp.eye(256)))
    with Profiler(tmp_path, steps=0) as profiler:
        heavy = jax.jit(lambda x: jax.lax.fori_loop(0, 400, lambda _, x: jnp.tanh(x @ x), x))
        with profiler.prefill() as step:
            cache = step.result(heavy(cache))
        ran_ahead = not cache.is_ready()
        for _ in range(4):
            with profiler.generate() as step:
                cache, _ = step.result(slow(cache))
    assert ran_ahead
    assert all(step.wall_us for step in profiler.profile.steps[2:])


def test_steps_with_no_result_get_no_made_up_time(tmp_path):
    x = step_function(jnp.eye(256))
    with Profiler(tmp_path, 2) as profiler:
        for _ in range(4):
            with profiler.generate():
                x = step_function(x)
    assert [step.wall_us is not None for step in profiler.profile.steps] == [True, True, False, False]
    assert {op.count for op in profiler.profile.ops} == {2}
    assert "untimed_steps" in check_ids(profiler.profile)


@pytest.mark.parametrize("shapes", ["1", "false"])
def test_inner_markers_and_shapes(tmp_path, monkeypatch, shapes):
    monkeypatch.setenv("DECODE_PROF_PROFILE_SHAPES", shapes)
    monkeypatch.setenv("DECODE_PROF_STEPS", "1")
    x = step_function(jnp.eye(256))
    with Profiler(tmp_path, 5) as profiler:
        for _ in range(2):
            with profiler.generate(request="a#b,c=d") as step:
                with step.forward(), step.launch("main", {"x": x}, batch=3, padded_batch=256):
                    x = step_function(x)
                with step.sample():
                    step.result(x)
    events = {name: stats for name, stats, _ in host_events(tmp_path)}
    assert {"forward", "sample"} <= set(events)
    assert [events["launch"][key] for key in ("program", "batch", "padded_batch")] == ["main", 3, 256]
    assert (events["generate"]["request"], events["generate"]["padded_batch"]) == ("a_b;c:d", 256)
    assert not any(name.startswith("$") for name in events)
    wanted = [{"program": "main", "arguments": {"['x']": "float32[256,256]"}}] * (shapes == "1")
    assert (recorded(tmp_path)["shapes"], "shapes" in events["launch"]) == (wanted, shapes == "1")
    assert [(step.traced, step.batch) for step in profiler.profile.steps] == [(True, 3), (False, 3)]


def test_a_second_run_goes_beside_the_first(tmp_path, caplog):
    first, second = (loop(tmp_path / "mine", 1) for _ in range(2))
    assert (first.folder.name, second.folder.name, "mine-2" in caplog.text) == ("mine", "mine-2", True)


def test_post_processing_in_the_background(tmp_path, monkeypatch):
    monkeypatch.setattr("decode_prof.commands.analyze.process", None)  # so this process cannot have done it
    seen = []
    profiler = loop(
        tmp_path, 2, background=True, post_process=[lambda folder: seen.append(table(folder / "steps.csv"))]
    )
    profiler.wait()
    assert (len(seen[0]), len(table(tmp_path / "decode_prof-decode/steps.csv")), profiler.hook_errors) == (9, 3, [])
    assert [name for name, _, _ in host_events(tmp_path, "/device:CUSTOM:layers")].count("step 1 of generate") == 1
