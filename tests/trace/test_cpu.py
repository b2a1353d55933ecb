"""CPU traces that plain JAX records here, with no help from decode_prof."""

import functools
import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import pytest

import decode_prof
from tests import built
from tests.built import Event, Plane, save
from tests.support import by, check_ids, host_events


def scanned(x, length):
    def layer(x, _):
        with jax.named_scope("mlp"):
            return jnp.tanh(x @ x), None

    return jax.lax.scan(layer, x, None, length=length)[0]


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """MaxText's markers, around launches that nothing waits for. A partial has no name for its program to take."""
    folder = tmp_path_factory.mktemp("cpu")
    long, short = jax.jit(functools.partial(scanned, length=7)), jax.jit(lambda x: scanned(x, 3))
    x = short(long(jnp.eye(256))).block_until_ready()
    with jax.profiler.trace(folder):
        with jax.profiler.TraceAnnotation("warmup"):
            x = short(x)
        with jax.profiler.StepTraceAnnotation("prefill", stream=0):
            x = long(x)
        for step in range(10, 14):
            with jax.profiler.StepTraceAnnotation("generate", step=step):
                x = short(x)
        x.block_until_ready()
    return folder


@pytest.mark.parametrize("pattern", ["*.xplane.pb", "*.trace.json.gz"])
def test_phases_follow_the_order_of_calls(recorded, pattern):
    profile = decode_prof.analyze(next(recorded.rglob(pattern)))
    counts = {phase: max(op.count for op in profile.ops if op.phase == phase) for phase in profile.phases}
    assert counts == {"other": 3, "prefill": 7, "generate": 12}
    assert [(step.phase, step.step) for step in profile.steps] == [
        ("prefill", 0),
        *(("generate", n) for n in range(10, 14)),
    ]


def test_a_loop_keeps_its_row_and_its_body_counts_once(recorded):
    profile = decode_prof.analyze(recorded)
    (loop,) = [op for op in profile.ops if op.phase == "generate" and op.category == "control"]
    body = by(profile.layers, "scope", "generate")["mlp"]
    assert loop.count == 4
    assert loop.per_step_us < body.per_step_us
    assert all(step.busy_us <= step.wall_us for step in profile.steps)
    assert sum(op.count for op in profile.ops) == sum("hlo_op" in stats for _, stats, _ in host_events(recorded))


def op(name, start, duration, flow, run=1):
    return Event(name, start, duration, {"hlo_op": name, "hlo_module": "jit_f", "run_id": run, "_p": flow})


def test_work_that_an_op_hands_to_the_pool_is_its_own(tmp_path):
    """Built: `a` returns at once and ends at 100, while `b` runs from 20 to 50."""
    lines = {"main": [op("a", 0, 10, 1), op("b", 20, 30, 2), Event("end: b", 50.1, 0, {"_c": 2})]}
    lines["pool"] = [Event("end: a", 100, 0, {"_c": 1})]
    profile = decode_prof.analyze(save(tmp_path / "t", Plane("/host:CPU", lines)))
    assert {row.op: (row.self_us, row.per_step_us) for row in profile.ops} == {"a": (10, 70), "b": (30, 30)}


def test_a_run_from_before_the_trace_shifts_no_step(tmp_path):
    """Built: three runs for two calls, all of which start after both calls."""
    python = [Event(name, start, 5) for start in (0, 10) for name in ("generate", "PjitFunction(f)")]
    ops = [op("a", 100 * run, run, run, run) for run in (1, 2, 3)]
    profile = decode_prof.analyze(save(tmp_path / "t", Plane("/host:CPU", {"python": python, "pool": ops})))
    assert [step.busy_us for step in profile.steps] == [2, 3]
    assert "no_launch" in check_ids(profile)


SHARDED = """
import sys, jax, jax.numpy as jnp
from jax.sharding import PartitionSpec as P
jax.config.update("jax_compilation_cache_dir", sys.argv[2])
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
for turn in range(int(sys.argv[3])):  # moves the program ids on
    jax.jit(lambda x: x + turn)(1)
mesh = jax.make_mesh((2,), ("x",))
@jax.jit
@jax.shard_map(mesh=mesh, in_specs=P("x"), out_specs=P("x"))
def step(x):
    with jax.named_scope("mix"):
        return x + jax.lax.psum(x @ x, "x")
x = step(jax.device_put(jnp.zeros((128, 64)), jax.NamedSharding(mesh, P("x")))).block_until_ready()
x = step(x).block_until_ready()
with jax.profiler.trace(sys.argv[1]):
    for _ in range(3):
        with jax.profiler.TraceAnnotation("generate"):
            x = step(x)
    x.block_until_ready()
"""


def test_two_devices_from_a_warm_compile_cache(tmp_path):
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "2"}
    for name, turns in (("cold", "0"), ("warm", "3")):
        subprocess.run(
            [sys.executable, "-c", SHARDED, tmp_path / name, tmp_path / "cache", turns], env=environment, check=True
        )
    profile = decode_prof.analyze(tmp_path / "warm")
    assert [(step.devices, step.exposed_comm_us > 0) for step in profile.steps] == [(2, True)] * 3
    assert {(op.phase, op.count) for op in profile.ops} == {("generate", 6)}
    assert by(profile.ops, "category")["collective"].scope == "mix"


def test_an_end_marker_that_was_written_late_adds_no_time(tmp_path):
    """A built trace, after a recorded one in which the thread lost its core before it wrote the marker."""
    hlo = "HloModule jit_f\nENTRY main { x = f32[8] parameter(0)\n a = f32[8] sine(x)\n b = f32[8] tanh(a) }"
    line = []
    for start in (0, 2000):
        line += [
            built.Event(
                name, start + at, 10, {"hlo_op": name, "hlo_module": "jit_f", "program_id": 7, "_p": start + at}
            )
            for name, at in (("a", 0), ("b", 40))
        ]
        line.append(built.Event("end: a", start + 900, 0, {"_c": start}))
    planes = built.Plane("/host:metadata", hlo={"jit_f(7)": hlo}), built.Plane("/host:CPU", {"worker": line})
    profile = decode_prof.analyze(built.save(tmp_path / "t", *planes))
    assert {op.op: op.per_step_us for op in profile.ops} == {"a": 80, "b": 20}
