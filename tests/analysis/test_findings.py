"""Faults planted in real loops where a CPU can show them steadily, and otherwise in built traces."""

import time

import jax
import jax.numpy as jnp
import pytest

import decode_prof
from decode_prof import cli
from decode_prof.record import Device, RunRecord, Step, encode
from tests.built import Event, Plane, hlo_trace, kernel, save
from tests.support import record

WIDTH, SLOTS = 2048, 4096


def found(profile):
    return {finding.id: finding for finding in profile.findings}


def loop(folder, dtype="float32", donate=True, between=lambda: None, **details):
    def step(weights, cache, x, at):
        with jax.named_scope("mlp"):
            x = (weights["mlp"]["w"].astype(jnp.float32) @ x.T).T
        with jax.named_scope("attention"):
            cache = jax.lax.dynamic_update_slice(cache, x[:1], (at, 0))
            return cache, jnp.tanh(cache @ x.T)[:WIDTH].T

    step, weights = jax.jit(step, donate_argnums=(1,) * donate), {"mlp": {"w": jnp.ones((WIDTH, WIDTH), dtype)}}
    state = [jnp.zeros((SLOTS, WIDTH)), jnp.ones((1, WIDTH))]

    def call():
        state[:] = step(weights, *state, 3)
        return state[1]

    return decode_prof.analyze(record(folder, call, between=lambda: between(state), **details))


@pytest.mark.parametrize(
    ("fault", "ids"),
    [
        ({}, set()),
        ({"dtype": "bfloat16"}, {"weights_copied"}),
        ({"donate": False}, {"cache_copied"}),
        ({"between": lambda state: (jax.block_until_ready(state), time.sleep(0.1))}, {"host_bound"}),
        ({"cache_length": 4}, {"empty_cache"}),
        ({"batch": 1, "padded_batch": 8}, {"padding_waste"}),
    ],
)
def test_a_real_loop(tmp_path, fault, ids):
    profile = loop(tmp_path, **{"between": lambda _: None, "cache_length": SLOTS} | fault)
    # On a busy machine, any loop may really be kept waiting. Built traces show that rule's silence.
    assert set(found(profile)) | {"host_bound"} == ids | {"host_bound"}
    assert ids <= set(found(profile))
    if "dtype" in fault:
        assert "mlp" in found(profile)["weights_copied"].evidence


def devices(tmp_path, compute_us, collective_us=0, pause_us=0):
    """Each device computes for its own time, and then waits for the slowest inside an all-reduce."""
    period, planes = max(compute_us) + collective_us + pause_us, []
    for device, time_us in enumerate(compute_us):
        events = []
        for step in range(5):
            events.append(kernel("gemm", 10 + step * period, time_us, step + 1))
            events.append(kernel("ncclAllReduce", 10 + step * period + time_us, period - pause_us - time_us, step + 1))
        planes.append(Plane(f"/device:GPU:{device}", {"Stream #1": events}))
    python = [Event("generate", step * period, 5, {"step": step}) for step in range(5)]
    python += [Event("launch", step * period + 1, 1, {"correlation_id": step + 1}) for step in range(5)]
    return decode_prof.analyze(save(tmp_path / "t", *planes, Plane("/host:CPU", {"python": python})))


@pytest.mark.parametrize(
    ("arguments", "savings"),
    [
        (([1000, 1010, 990, 1000], 30, 20), {}),
        (([1000] * 4, 400), {"exposed_collectives": 400}),
        (([1000, 1000, 1400, 1000], 20), {"straggler": 400, "exposed_collectives": 320}),
        (([1000], 1, 700), {"host_bound": 700}),
    ],
)
def test_devices_that_wait(tmp_path, arguments, savings):
    profile = devices(tmp_path, *arguments)
    assert [(finding.id, finding.saving_us) for finding in profile.findings] == list(savings.items())
    assert "straggler" not in savings or profile.findings[0].title.startswith("GPU:2")


@pytest.mark.parametrize(("untraced_us", "savings"), [(1000, {}), (1600, {"host_bound": 600})])
def test_a_wait_that_only_tracing_causes_is_no_finding(tmp_path, untraced_us, savings):
    capture = tmp_path / "plugins/profile/c"
    devices(capture, [999], 1, 1000)
    (capture / "t").rename(capture / "h.xplane.pb")
    steps = [Step("generate", n, "c" if n < 5 else None, 1000 * (2000 if n < 6 else untraced_us)) for n in range(10)]
    gpu = Device(0, "gpu", "NVIDIA H200")
    run = RunRecord(
        status="complete", started="", versions={}, flags={}, devices=[gpu], window=None, captures=["c"], steps=steps
    )
    (tmp_path / "run.json").write_bytes(encode(run))
    profile = decode_prof.analyze(tmp_path)
    assert {finding.id: finding.saving_us for finding in profile.findings} == savings
    assert profile.headline.time_per_token.median_us == untraced_us


@pytest.mark.parametrize("compute_us", [[1000, 1400], [1000, 1400, 1000], [900, 1400, 1100, 1000]])
def test_a_straggler_s_excess_is_in_its_own_work_and_not_in_the_others_waiting(tmp_path, capsys, compute_us):
    rows = devices(tmp_path, compute_us, 20).devices
    assert (rows[1].excess_scope, rows[1].excess_us, rows[0].excess_us) == ("gemm", 400, None)
    assert cli.main(["table", str(tmp_path / "t"), "--table", "devices"]) == 0
    first = capsys.readouterr().out.splitlines()[2]
    assert first.startswith("GPU:1") and first.endswith("+400.0 us  gemm")


@pytest.mark.parametrize(("down_us", "ids"), [(8, set()), (80, {"far_from_floor"})])
def test_the_module_furthest_from_its_floor(tmp_path, down_us, ids):
    dot = "lhs_contracting_dims={1}, rhs_contracting_dims={0}"
    hlo = f"""HloModule jit_f
    ENTRY main {{
      x = bf16[1,4096] parameter(0)
      v = bf16[4096,4096] parameter(1)
      w = bf16[4096,4096] parameter(2)
      up = bf16[1,4096] dot(x, v), {dot}, metadata={{op_name="jit(f)/mlp/up/dot_general"}}
      down = bf16[1,4096] dot(up, w), {dot}, metadata={{op_name="jit(f)/mlp/down/dot_general"}}
    }}"""
    profile = decode_prof.analyze(hlo_trace(tmp_path / "t", hlo, [("up", 8), ("down", down_us)]))
    assert set(found(profile)) == ids
    for finding in profile.findings:
        assert finding.title.endswith(": mlp/down")
        assert finding.saving_us == pytest.approx(80 - 2 * 4096**2 / 4800e3, abs=0.01)
