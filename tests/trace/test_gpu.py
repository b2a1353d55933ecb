"""Built GPU traces, for what no recording has: markers, NCCL, loops, overlapping streams and command buffers."""

import pytest

import decode_prof
from tests.built import Event, Plane, gpu_trace, kernel, our_rows, save, save_json, xprof_rows
from tests.support import by, check_ids

HLO = """
HloModule jit_f
sum { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT s = f32[] add(a, b) }
body {
  x = f32[8,8] parameter(0)
  ROOT dot.1 = f32[8,8] dot(x, x), lhs_contracting_dims={1}, rhs_contracting_dims={0},
    metadata={op_name="jit(f)/while/body/mlp/dot_general" source_file="model.py" source_line=12}
}
test { y = f32[8,8] parameter(0)  ROOT go = pred[] constant(true) }
ENTRY main {
  p = f32[8,8] parameter(0)
  while.2 = f32[8,8] while(p), condition=test, body=body
  start.3 = f32[8,8] all-reduce-start(while.2), to_apply=sum, metadata={op_name="jit(f)/sync/psum"}
  ROOT done.4 = f32[8,8] all-reduce-done(start.3)
}
"""
METADATA = Plane("/host:metadata", hlo={"jit_f(7)": HLO})


def gpu(*streams):
    return Plane("/device:GPU:0", {f"Stream #{number}": events for number, events in enumerate(streams)})


def test_overlapping_streams_count_once(tmp_path):
    compute = [kernel("gemm", start, 30, 1, "dot.1") for start in (0, 30)]
    nccl = [kernel("ncclDevKernel_AllReduce", 50, 40, 2, "start.3")]
    copies = [Event("MemcpyH2D", 0, 10), Event("Memset", 95, 5)]
    device = gpu(compute, nccl, copies)
    device.lines["XLA Ops"] = [Event("dot.1", 0, 60)]  # derived by a viewer
    path = save(tmp_path / "h.xplane.pb", METADATA, device)
    profile = decode_prof.analyze(path)
    assert {key: row for key, row in our_rows(profile).items() if key[0]} == xprof_rows(path)
    assert {op.op: (op.category, op.self_us, op.per_step_us) for op in profile.ops} == {
        "dot.1": ("matmul", 60, 60),
        "start.3": ("collective", 40, 30),
        "MemcpyH2D": ("copy", 10, 0),
        "Memset": ("memset", 5, 5),
    }
    assert [(s.wall_us, s.busy_us, s.idle_us, s.exposed_comm_us) for s in profile.steps] == [(100, 95, 5, 30)]
    dot = by(profile.ops, "op")["dot.1"]
    assert (dot.scope, dot.source, dot.shape, dot.kernels) == ("mlp", "model.py:12", "f32[8,8]", "gemm")


@pytest.mark.parametrize("write", [save, save_json])
def test_phases_follow_the_launch(tmp_path, write):
    profile = decode_prof.analyze(write(tmp_path / "t", *gpu_trace(3)))
    assert [(op.phase, op.count) for op in profile.ops] == [("prefill", 1), ("generate", 3)]
    assert [step.wall_us for step in profile.steps] == [100] * 4


def test_a_launch_is_followed_across_threads(tmp_path):
    """The worker launches the prefill's kernel while the generate marker is open. Another thread belongs to no step."""
    python = [Event("prefill", 0, 9), Event("Execute", 1, 1, {"_pt": 5, "_p": 1}), Event("generate", 10, 50)]
    python.append(Event("launch", 11, 1, {"correlation_id": 2}))
    worker = [Event("Enqueue", 20, 9, {"_ct": 5, "_c": 1}), Event("GpuExecutable::ExecuteThunks", 21, 7)]
    loader = [Event("PjitFunction(load)", 30, 5), Event("launch", 31, 1, {"correlation_id": 3})]
    lines = {"python": python, "worker": worker, "loader": loader}
    lines["Host Threads/9"] = [Event("hipLaunchKernel", 22, 1, {"correlation_id": 1})]
    kernels = [kernel(name, 100 * number, 5, number) for number, name in enumerate("abc", 1)]
    profile = decode_prof.analyze(save(tmp_path / "t", gpu(kernels), Plane("/host:CPU", lines)))
    assert {op.op: op.phase for op in profile.ops} == {"a": "prefill", "b": "generate", "c": "other"}


def test_a_step_starts_at_its_launch_if_the_device_was_idle(tmp_path):
    python = [Event("generate", start, 50) for start in (0, 200)]
    python += [Event("launch", start + 1, 1, {"correlation_id": start + 1}) for start in (0, 200)]
    kernels = [kernel("k", start + 30, 10, start + 1) for start in (0, 200)]
    step = decode_prof.analyze(save(tmp_path / "t", gpu(kernels), Plane("/host:CPU", {"python": python}))).steps[1]
    assert (step.wall_us, step.busy_us, step.idle_us) == (40, 10, 30)


def test_kernels_with_no_launch(tmp_path):
    device, host = gpu_trace(1)
    device.lines["Stream #1(Compute)"] += [
        kernel("early", 0, 9, 90),
        kernel("lost", 1200, 9, 91),
        kernel("k", 1210, 9, 2),
    ]
    profile = decode_prof.analyze(save(tmp_path / "t", device, host))
    assert (by(profile.ops, "op")["early"].phase, by(profile.ops, "op")["lost"].phase) == ("other", "generate")
    assert "no_launch" in check_ids(profile)


def test_a_step_that_the_trace_missed_is_left_out_of_the_means(tmp_path):
    device, host = gpu_trace(3)
    device.lines["Stream #1(Compute)"].pop()
    profile = decode_prof.analyze(save(tmp_path / "t", device, host))
    assert (by(profile.ops, "op", "generate")["dot.1"].per_step_us, profile.steps[-1].wall_us) == (100, None)
    assert "empty_steps" in check_ids(profile)


def test_a_step_that_the_trace_cut_is_reported(tmp_path):
    device, host = gpu_trace(3)
    device.lines["Stream #2"] = [kernel("k", 1000 + 100 * turn, 9, turn + 1) for turn in range(3)]
    assert "short_steps" in check_ids(decode_prof.analyze(save(tmp_path / "t", device, host)))


def test_kernels_in_a_command_buffer_keep_their_names(tmp_path):
    kernels = [kernel(name, 10 * i, 5, 1, "command_buffer_1") for i, name in enumerate(["gemm_a", "loop_add_fusion"])]
    profile = decode_prof.analyze(save(tmp_path / "t", METADATA, gpu(kernels)))
    assert {(op.op, op.scope) for op in profile.ops} == {
        ("gemm_a", "[unattributed]"),
        ("loop_add_fusion", "[unattributed]"),
    }
    assert "hidden_ops" in check_ids(profile)


def test_the_profilers_own_warnings_are_passed_on(tmp_path):
    path = save(tmp_path / "t", *gpu_trace(), warnings=["Detected GPU events dropped on host: limit reached"])
    assert "dropped_events" in check_ids(decode_prof.analyze(path))


def test_an_export_at_its_event_cap(tmp_path, monkeypatch):
    path = save_json(tmp_path / "t", *gpu_trace(2))
    assert "event_cap" not in check_ids(decode_prof.analyze(path))
    monkeypatch.setattr("decode_prof.trace.read._JSON_EVENT_CAP", 9)
    assert "event_cap" in check_ids(decode_prof.analyze(path))


def test_a_gpu_that_recorded_nothing(tmp_path):
    launch = Event("launch", 0, 1, {"correlation_id": 1, "hlo_op": "dot.1"})
    with pytest.raises(decode_prof.CaptureError, match="CUPTI"):
        decode_prof.analyze(save(tmp_path / "t", gpu(), Plane("/host:CPU", {"python": [launch]})))


def test_a_stale_program_id_is_resolved_by_the_ops_that_ran(tmp_path):
    """After a compile-cache hit the events say 7, while the program that ran is 9 and 7 is another of its name."""
    programs = Plane(
        "/host:metadata", hlo={"jit_f(7)": HLO.replace("dot.1", "dot.8"), "jit_f(9)": HLO.replace("mlp", "right")}
    )
    (op,) = decode_prof.analyze(save(tmp_path / "t", programs, gpu([kernel("gemm", 0, 5, 1, "dot.1")]))).ops
    assert op.scope == "right"
