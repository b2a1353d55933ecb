"""Layers that share their names."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

import decode_prof
from tests.built import Event, Plane, hlo_trace, save, tpu_op
from tests.support import check_ids

SCAN = """HloModule jit_f
more { s = (s32[], f32[1,8], f32[LAYERS,8,8]) parameter(0)
  ROOT go = pred[] constant(true) }
layer {
  state = (s32[], f32[1,8], f32[LAYERS,8,8]) parameter(0)
  i = s32[] get-tuple-element(state), index=0
  x = f32[1,8] get-tuple-element(state), index=1
  all = f32[LAYERS,8,8] get-tuple-element(state), index=2
  sliced = f32[1,8,8] dynamic-slice(all, i, i, i), dynamic_slice_sizes={1,8,8}
  w = f32[8,8] bitcast(sliced)
  up = f32[1,8] dot(x, w), lhs_contracting_dims={1}, rhs_contracting_dims={0},
    metadata={op_name="jit(f)/decoder/while/body/mlp/dot_general"}
  act = f32[1,8] tanh(up), metadata={op_name="jit(f)/decoder/while/body/mlp/tanh"}
  ROOT out = (s32[], f32[1,8], f32[LAYERS,8,8]) tuple(i, act, all) }
ENTRY main {
  x0 = f32[1,8] parameter(0)
  narrow = bf16[LAYERS,8,8] parameter(1), metadata={op_name="params['mlp']['w']"}
  hoisted = f32[LAYERS,8,8] convert(narrow)
  zero = s32[] constant(0)
  start = (s32[], f32[1,8], f32[LAYERS,8,8]) tuple(zero, x0, hoisted)
  loop = (s32[], f32[1,8], f32[LAYERS,8,8]) while(start), condition=more, body=layer,
    metadata={op_name="jit(f)/decoder/while"} }"""


def layer_times(profile, depth=0):
    return {row.scope: row.per_step_us for row in profile.layers if row.depth == depth and "[" not in row.scope}


@given(st.lists(st.integers(1, 50), min_size=2, max_size=9), st.integers(1, 3), st.integers(1, 2))
def test_each_pass_of_a_scan_is_a_layer(tmp_path, durations, runs, kernels):
    passes = [event for time in durations for event in [("sliced", 1), *[("up", time)] * kernels, ("act", 2)]]
    events = [("hoisted", 4 * len(durations)), *passes] * runs
    profile = decode_prof.analyze(hlo_trace(tmp_path / "t", SCAN.replace("LAYERS", str(len(durations))), events))
    expected = {f"decoder/layer_{i}": runs * (kernels * time + 3 + 4) for i, time in enumerate(durations)}
    assert layer_times(profile, 1) == pytest.approx(expected)
    assert {op.scope for op in profile.ops} == {"decoder/layer_*/mlp"}
    assert {op.op for op in profile.ops if op.layer_by != "loop"} == {"hoisted"}


def test_a_scan_that_the_trace_cut_is_spread_evenly(tmp_path):
    events = [event for time in (10, 40) for event in [("sliced", 1), ("up", time), ("act", 3)]]
    profile = decode_prof.analyze(hlo_trace(tmp_path / "t", SCAN.replace("LAYERS", "4"), events))
    assert list(layer_times(profile, 1).values()) == [14.5] * 4


@pytest.mark.parametrize(("config", "flops"), [(', backend_config={"known_trip_count":{"n":"4"}}', 136), ("", None)])
def test_a_scan_in_one_kernel_is_divided_equally_and_says_so(tmp_path, config, flops):
    inner = SCAN.replace("LAYERS", "4").replace("ENTRY main", "whole").removesuffix(" }")
    entry = """ENTRY main { a = f32[1,8] parameter(0)
      b = bf16[4,8,8] parameter(1)
      one = (s32[], f32[1,8], f32[4,8,8]) call(a, b), to_apply=whole }"""
    profile = decode_prof.analyze(hlo_trace(tmp_path / "t", f"{inner}{config} }}\n{entry}", [("one", 100)]))
    assert layer_times(profile, 2) == {f"decoder/layer_{index}/mlp": 25 for index in range(4)}
    assert (profile.layers[1].flops, "equal_parts" in check_ids(profile)) == (flops, True)


def tpu_program(path, ops):
    """Each op is a scope, a category and a duration. Serial numbers count down, as a TPU's may."""
    events, start = [], 0
    for turn, (scope, category, duration) in enumerate(ops):
        events.append(tpu_op(f"{scope[-3:]}.{999 - turn}", start, duration, category, scope))
        start += duration
    return save(path, Plane("/device:TPU:0", {"XLA Modules": [Event("jit_f(7)", 0, start)], "XLA Ops": events}))


@given(st.integers(2, 12), st.data())
def test_written_out_layers_are_told_apart_by_order(tmp_path, layers, data):
    planted, extras = data.draw(st.integers(0, layers - 1)), data.draw(st.integers(0, 2 * layers))
    ops = [("embed", "loop fusion", 7)]
    for layer in range(layers):
        ops += [("attn/qkv", "convolution fusion", 3), ("attn/out", "convolution fusion", 2)]
        ops += [("mlp/extra", "loop fusion", 5)] * extras * (layer == planted)
        ops += [("mlp/up", "convolution fusion", 4), ("mlp/down", "convolution fusion", 1)]
    profile = decode_prof.analyze(tpu_program(tmp_path / "t", [*ops, ("head", "convolution fusion", 9)]))
    expected = {f"layer_{layer}": 10 + 5 * extras * (layer == planted) for layer in range(layers)}
    assert layer_times(profile) == {"embed": 7, **expected, "head": 9}


def test_a_program_that_does_not_repeat_gets_no_layers(tmp_path):
    ops = [(scope, "convolution fusion", 1) for scope in ("embed", "proj", "proj", "core", "out", "up", "down")]
    assert "layer_0" not in layer_times(decode_prof.analyze(tpu_program(tmp_path / "t", ops)))


@pytest.mark.parametrize("name", ["a", "b"])
def test_vllm_on_a_tpu_has_64_layers(real_traces, name):
    profile = decode_prof.analyze(real_traces / f"tpu-vllm-qwen3-quant-{name}.trace.json.gz")
    layers = {scope: time for scope, time in layer_times(profile).items() if scope.startswith("layer")}
    assert list(layers) == [f"layer_{index}" for index in range(64)]
    assert max(layers.values()) < 1.05 * min(layers.values())
    # The attention kernels happen to be numbered in running order, which attribution does not use.
    kernels = [(op.scope.split("/")[0], op.op.rpartition(".")[2]) for op in profile.ops if op.op.startswith("RPA")]
    assert len({int(serial) - int(layer[6:]) for layer, serial in kernels if serial.isdigit()}) == 1


@pytest.mark.parametrize(
    ("name", "layer"), [("sglang-prefill", "Qwen3DecoderLayer"), ("vllm-b200-prefill", "TransformerBlock")]
)
def test_kineto_modules_become_scopes(real_traces, name, layer):
    profile = decode_prof.analyze(real_traces / f"kineto-{name}.pt.trace.json.gz")
    rows = [row for row in profile.layers if re.fullmatch(rf"\w+/{layer}_\d+", row.scope)]
    assert (len(rows), len({row.calls for row in rows})) == (36, 1)
    assert profile.phases["prefill"].attributed_by_percent["none"] < 0.1
