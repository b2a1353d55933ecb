"""Real traces from other projects, against XProf's results and the figures published with them."""

import collections

import pytest

import decode_prof
from tests.built import our_rows
from tests.support import by, check_ids, table

WITH_XPROF = ["amd-mi300-jax-attention", "amd-mi300-jax-conv-8gpu", "amd-mi300-jax-gemm", "nvidia-xla-2gpu"]


@pytest.mark.parametrize("name", [*WITH_XPROF, "tpu-v6e-4chip-offload"])
def test_every_xprof_row(real_traces, name):
    ours = our_rows(decode_prof.analyze(real_traces / f"{name}.xplane.pb"))
    for row in (reference := table(real_traces / f"{name}.xprof.csv")):
        figures = int(row["count"]), float(row["total_us"]), float(row["self_us"])
        assert ours[row["program_id"], row["op"]] == pytest.approx(figures, abs=2e-6, rel=0)
    assert reference


@pytest.mark.parametrize(("name", "count", "total_us"), [("a", 9364, 131442.7), ("b", 7828, 127557.2)])
def test_tpu_json(real_traces, name, count, total_us):
    profile = decode_prof.analyze(real_traces / f"tpu-vllm-qwen3-quant-{name}.trace.json.gz")
    assert sum(op.count for op in profile.ops) == count
    assert sum(op.self_us for op in profile.ops) == pytest.approx(total_us, abs=0.05)
    assert profile.phases["other"].busy_us == pytest.approx(total_us / 2, abs=0.05)
    all_to_all = [op for op in profile.ops if op.op.startswith("all-to-all")]
    assert round(sum(op.self_us for op in all_to_all)) == (1343 if name == "a" else 0)
    assert all(op.category == "collective" for op in all_to_all)
    if name == "a":
        pallas = [op for op in profile.ops if op.op.startswith(("RPA", "quantized_matmul_kernel"))]
        assert round(sum(op.self_us for op in pallas)) == 91984
        assert {(op.category, op.flops) for op in pallas} == {("attention", None), ("matmul", None)}


def test_json_agrees_with_its_xplane(real_traces):
    json, xplane = (
        decode_prof.analyze(real_traces / f"nvidia-xla-2gpu.{end}") for end in ("trace.json.gz", "xplane.pb")
    )
    assert [(op.op, op.count, op.self_us) for op in json.ops] == [(op.op, op.count, op.self_us) for op in xplane.ops]


def test_only_stream_lines_count(real_traces):
    profile = decode_prof.analyze(real_traces / "nvidia-v100-tf-bert.xplane.pb")
    assert by(profile.devices, "device")["GPU:4"].busy_us == pytest.approx(15000, abs=50)


@pytest.mark.parametrize(
    ("name", "phase", "kernels", "total_us", "batch", "tokens"),
    [
        ("vllm-decode-graph", "generate", 425, 10674.5, 32, 32),
        ("sglang-prefill", "prefill", 527, 492773.6, 15, 15360),
        ("vllm-b200-prefill", "prefill", 768, 10862.9, 1, 888),
    ],
)
def test_kineto(real_traces, name, phase, kernels, total_us, batch, tokens):
    profile = decode_prof.analyze(real_traces / f"kineto-{name}.pt.trace.json.gz")
    ops = [op for op in profile.ops if not op.op.startswith(("Memcpy", "Memset"))]
    assert ({op.phase for op in profile.ops}, sum(op.count for op in ops)) == ({phase}, kernels)
    assert sum(op.self_us for op in ops) == pytest.approx(total_us, abs=0.051)
    assert [(step.phase, step.batch, step.tokens) for step in profile.steps] == [(phase, batch, tokens)]
    assert ("hidden_ops" in check_ids(profile)) == ("graph" in name)


@pytest.mark.parametrize(
    ("name", "function", "program", "steps", "devices"),
    [
        ("tpu-v6e-4chip-offload.xplane.pb", "f", "jit_f", 100, 4),
        ("amd-mi300-jax-conv-8gpu.xplane.pb", "forward_3d_conv", "jit_forward_3d_conv", 5, 8),
        ("amd-mi300-jax-attention.xplane.pb", "matmul", "jit_matmul", 24, 1),
        ("tpu-vllm-qwen3-quant-a.trace.json.gz", "step_fun", "jit_step_fun", 1, 2),
    ],
)
def test_a_call_taken_as_a_marker_gets_exactly_its_program(real_traces, name, function, program, steps, devices):
    profile = decode_prof.analyze(real_traces / name, markers=[rf"generate=PjitFunction\({function}\)"])
    assert {(op.phase, op.program == program) for op in profile.ops if op.program} <= {
        ("generate", True),
        ("other", False),
    }
    assert collections.Counter(step.devices for step in profile.steps) == {devices: steps}


def test_no_op_events(real_traces):
    with pytest.raises(decode_prof.CaptureError, match=r"reactant.* no op events"):
        decode_prof.analyze(real_traces / "cpu-xla-reactant.xplane.pb")


def test_mangled(real_traces):
    with pytest.raises(decode_prof.InputError, match=r"mangled.* damaged by a conversion to text"):
        decode_prof.analyze(real_traces / "broken-utf8-mangled.xplane.pb")
