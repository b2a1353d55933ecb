"""The window, on a plain JAX loop that never waits for the device."""

import collections
import json
import time

import jax
import jax.numpy as jnp
import pytest

import decode_prof
from decode_prof.capture.options import options_from
from decode_prof.capture.profiler import Profiler
from decode_prof.config.load import load
from decode_prof.record import Window
from tests.support import by, check_ids, host_events, marked_steps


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
    calls, stop = [], jax.profiler.stop_trace
    monkeypatch.setattr(jax.profiler, "stop_trace", lambda: calls.append(stop()))
    return calls


@pytest.mark.parametrize("count", [1, 3, 8])
def test_exactly_the_first_steps_are_traced(tmp_path, stops, count):
    loop(tmp_path, Window(count))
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
    loop(tmp_path, Window(2))
    stats = [stats for name, stats, _ in host_events(tmp_path) if name == "generate"][1]
    assert [stats[name] for name in ("step", "batch", "tokens", "cache_length")] == [1, 2, 2, 11]


def test_skipped_steps_are_in_neither_capture(tmp_path, stops):
    loop(tmp_path, Window(2, skip=3))
    assert marked_steps(tmp_path / "plugins/profile/prefill") == [("prefill", 0)]
    assert marked_steps(tmp_path / "plugins/profile/generate") == [("generate", 3), ("generate", 4)]
    assert len(stops) == 2
    assert {(op.phase, op.count) for op in decode_prof.analyze(tmp_path).ops} == {("prefill", 2), ("generate", 2)}


def test_stopping_is_in_no_step(tmp_path, monkeypatch):
    """The clock jumps by an hour while the trace is being saved."""
    jump, stop, now = [0], jax.profiler.stop_trace, time.perf_counter_ns
    monkeypatch.setattr("decode_prof.capture.clock.StepClock.__init__.__defaults__", (lambda: now() + sum(jump),))
    monkeypatch.setattr(jax.profiler, "stop_trace", lambda: (stop(), jump.append(3600 * 10**9)))
    loop(tmp_path, Window(2, skip=1))
    assert len(jump) == 3
    assert max(step["wall_ns"] for step in recorded(tmp_path)["steps"]) < 3600 * 10**9


def test_a_window_longer_than_the_loop(tmp_path):
    loop(tmp_path, Window(50), steps=3)
    assert len(marked_steps(tmp_path)) == 4
    assert "short_window" in check_ids(decode_prof.analyze(tmp_path))


@pytest.mark.parametrize(("error", "status"), [(ValueError, "failed"), (KeyboardInterrupt, "interrupted")])
def test_a_fault_in_the_window_keeps_the_trace_and_the_times(tmp_path, stops, error, status):
    def fail(index):
        if index == 2:
            raise error

    with pytest.raises(error):
        loop(tmp_path, Window(5), during=fail)
    assert (len(stops), recorded(tmp_path)["status"]) == (1, status)
    profile = decode_prof.analyze(tmp_path)
    assert [(step.step, step.busy_us > 0) for step in profile.steps] == [(0, True), (0, True), (1, True)]
    assert "incomplete_run" in check_ids(profile)


def test_a_failed_hook_loses_nothing(tmp_path):
    seen = []
    profiler = loop(
        tmp_path, Window(1), post_process=[lambda _: 1 / 0, lambda folder: seen.extend(marked_steps(folder))]
    )
    assert seen == [("prefill", 0), ("generate", 0)]
    assert [type(error) for error in profiler.hook_errors] == [ZeroDivisionError]


def test_compilation_in_the_window_is_refused(tmp_path):
    loop(tmp_path, Window(3), during=lambda index: index == 1 and jax.jit(lambda: jnp.arange(7) * 3)())
    with pytest.raises(decode_prof.CaptureError, match="compiled inside generate step 1"):
        decode_prof.analyze(tmp_path)


def test_a_step_with_no_ops_is_refused(tmp_path):
    x = step_function(jnp.eye(256))
    x.block_until_ready()
    with Profiler(tmp_path, Window(2)) as profiler:
        for work in (step_function, lambda x: x):
            with profiler.generate() as step:
                step.result(work(x))
    with pytest.raises(decode_prof.CaptureError, match="no ops for generate step 1"):
        decode_prof.analyze(tmp_path)


def test_a_trace_with_the_wrong_number_of_steps_is_refused(tmp_path):
    loop(tmp_path / "three", Window(3))
    loop(tmp_path / "two", Window(2))
    (tmp_path / "three/run.json").replace(tmp_path / "two/run.json")
    with pytest.raises(decode_prof.CaptureError, match=r"3 generate steps, but .* 2 generate"):
        decode_prof.analyze(tmp_path / "two")


def test_python_is_traced_only_on_request(tmp_path):
    loop(tmp_path / "off", Window(1), options=options_from(load("base.yml")))
    loop(tmp_path / "on", Window(1), options=options_from(load("base.yml", ["profile_python=true"])))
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
