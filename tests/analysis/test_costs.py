"""Each expected cost is worked out by hand from the shapes. The traces are built, unless they are named as real."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import decode_prof
from tests.built import hlo_trace
from tests.support import by, check_ids

DOT = "lhs_contracting_dims={1}, rhs_contracting_dims={0}"


def analyzed(tmp_path, entry, others="", events=("op",), **options):
    hlo = f"HloModule jit_f\n{others}\nENTRY main {{\n{entry}\n}}"
    return decode_prof.analyze(hlo_trace(tmp_path / "t", hlo, events, **options))


def cost(*arguments, **options):
    profile = analyzed(*arguments, **options)
    op = by(profile.ops, "op")["op"]
    return op.flops, op.bytes, profile.phases["generate"].needed_bytes


def product(dtype, m=2, k=64, n=32):
    return f"""x = {dtype}[{m},{k}] parameter(0)
    w = {dtype}[{k},{n}] parameter(1)
    op = f32[{m},{n}] dot(x, w), {DOT}, metadata={{op_name="jit(f)/up/dot_general"}}"""


@given(
    *[st.integers(1, 300)] * 3,
    st.sampled_from([("f32", 32), ("bf16", 16), ("f8e4m3fn", 8), ("s4", 4), ("f4e2m1fn", 4)]),
)
def test_products_in_every_type(tmp_path, m, k, n, typed):
    (dtype, bits), k = typed, 2 * k
    read = (m * k + k * n) * bits // 8
    assert cost(tmp_path, product(dtype, m, k, n)) == (2 * m * k * n, read + 4 * m * n, read)


@pytest.mark.parametrize(
    ("dtype", "rows", "floor_us", "bound"),
    [
        ("bf16", 1, (4096 + 4096**2) * 2 / 4800e3, "memory"),
        ("bf16", 4096, 2 * 4096**3 / 989e6, "compute"),
        ("f8e4m3fn", 4096, 2 * 4096**3 / 1978e6, "compute"),
    ],
)
def test_the_floor_comes_from_the_peaks_of_the_type(tmp_path, dtype, rows, floor_us, bound):
    profile = analyzed(tmp_path, product(dtype, rows, 4096, 4096), events=[("op", 1000)])
    assert (profile.layers[0].floor_us, profile.layers[0].bound) == (pytest.approx(floor_us), bound)
    summary = profile.phases["generate"]
    assert max(summary.bandwidth_percent, summary.flops_percent) == pytest.approx(floor_us / 10, abs=0.01)
    assert "below_floor" not in check_ids(profile)
    assert "below_floor" in check_ids(analyzed(tmp_path, product(dtype, rows, 4096, 4096), events=[("op", 1)]))


def test_peaks_match_whole_names_and_can_be_given(tmp_path):
    profile = analyzed(tmp_path, product("bf16"), kind="NVIDIA L40")
    assert (profile.layers[0].floor_us, "no_peaks" in check_ids(profile)) == (None, True)
    (file := tmp_path / "mine.yml").write_text(
        "\ufeffnvidia l40:\r\n  bandwidth_gb_per_s: 1e0\r\n  tflops: {bf16: 9}\r\n"
    )
    assert decode_prof.analyze(tmp_path / "t", peaks_file=file).layers[0].floor_us == (128 + 2048) * 2 / 1e3
    for text, message in [
        ("NVIDIA L40: {bandwidth_gb_per_s: -1, tflops: {bf16: 9}}", "line 1.*bandwidth_gb_per_s"),
        ("NVIDIA L40: {bandwidth_gb_per_s: 1, tflops: {bfloat: 9}}", "bfloat"),
        ("L40: {bandwidth_gb_per_s: 1, tflops: {bf16: 9}}", "no entry for 'NVIDIA L40'"),
    ]:
        file.write_text(text)
        with pytest.raises(decode_prof.InputError, match=message):
            decode_prof.analyze(tmp_path / "t", peaks_file=file)


def test_a_slice_of_stacked_weights_reads_one_layer(tmp_path):
    body = f"""body {{
      a = bf16[1,64] parameter(0)
      b = s8[80,64,32] parameter(1)
      c = s32[] parameter(2)
      wide = bf16[80,64,32] convert(b)
      one = bf16[1,64,32] dynamic-slice(wide, c, c, c), dynamic_slice_sizes={{1,64,32}}
      flat = bf16[64,32] bitcast(one)
      ROOT y = bf16[1,32] dot(a, flat), {DOT}
    }}"""
    entry = """x = bf16[1,64] parameter(0)
    w = s8[80,64,32] parameter(1)
    i = s32[] parameter(2)
    op = bf16[1,32] fusion(x, w, i), kind=kOutput, calls=body"""
    assert cost(tmp_path, entry, body) == (2 * 64 * 32, 128 + 2048 + 4 + 64, 128 + 2048 + 4)


def test_a_gather_reads_its_rows(tmp_path):
    entry = """table = f32[50000,64] parameter(0)
    ids = s32[3,1] parameter(1)
    op = f32[3,64] gather(table, ids), offset_dims={1}, collapsed_slice_dims={0}, start_index_map={0},
      index_vector_dim=1, slice_sizes={1,64}"""
    assert cost(tmp_path, entry) == (0, 2 * 768 + 12, 768 + 12)


CACHE = """old = f32[1000,64] parameter(0)
new = f32[1,64] parameter(1)
at = s32[] constant(0)
{} = f32[1000,64] dynamic-update-slice(old, new, at, at)"""


def test_a_cache_update_writes_one_slot(tmp_path):
    assert cost(tmp_path, CACHE.format("op")) == (0, 2 * 256 + 8, 2 * 256)


def test_plain_attention_reads_the_whole_cache_but_needs_the_filled_part(tmp_path):
    entry = f"""{CACHE.format("cache")}
    zero = f32[] constant(0)
    q = f32[64,2] iota(), iota_dimension=0
    op = f32[1000,2] dot(cache, q), {DOT}"""
    assert cost(tmp_path, entry, cache_length=250) == (256_000, 256_000 + 512 + 8000, 64_000)


def cudnn(queries, mask):
    scores = {"intermediate_tensor_shape": {"dimensions": ["2", "8", str(queries), "1000"]}, "mask_type": mask}
    return f"""q = bf16[2,{queries},8,64] parameter(0)
    k = bf16[2,1000,4,64] parameter(1)
    v = bf16[2,1000,4,64] parameter(2)
    op = (bf16[2,8,{queries},64], u8[9999]) custom-call(q, k, v), custom_call_target="__cudnn$fmhaSoftmax",
      backend_config={json.dumps({"cudnn_fmha_backend_config": scores})}"""


def test_fused_attention_follows_the_cache_of_the_record(tmp_path):
    filled = 2 * (2 * 250 * 4 * 64 * 2)
    assert cost(tmp_path, cudnn(1, "PADDING"), cache_length=250) == (4 * 1024 * 250, filled + 4096, filled + 2048)
    assert cost(tmp_path, cudnn(1, "PADDING")) == (None, None, None)
    assert cost(tmp_path, cudnn(1000, "CAUSAL"))[0] == 4 * 1024 * sum(range(1, 1001))


def test_a_pallas_attention_kernel(tmp_path):
    entry = """q = bf16[4,8,128] parameter(0)
    k = bf16[4,512,128] parameter(1)
    v = bf16[4,512,128] parameter(2)
    flash_attention.1 = bf16[4,8,128] custom-call(q, k, v), custom_call_target="tpu_custom_call" """
    (op,) = analyzed(tmp_path, entry, events=["flash_attention.1"], cache_length=128).ops
    assert (op.flops, op.bytes) == (4 * 4096 * 128, 2 * 8192 + 2 * 4 * 128 * 128 * 2)


def test_a_ragged_product_reads_the_experts_of_the_record(tmp_path):
    entry = """x = bf16[4,64] parameter(0)
    w = bf16[16,64,32] parameter(1)
    sizes = s32[16] parameter(2)
    op = bf16[4,32] ragged-dot(x, w, sizes), lhs_contracting_dims={1}, rhs_contracting_dims={1},
      lhs_ragged_dims={0}, rhs_group_dims={0}"""
    assert cost(tmp_path, entry, experts=3)[:2] == (2 * 4 * 64 * 32, 512 + 3 * 4096 + 64 + 256)
    assert cost(tmp_path, entry) == (None, None, None)


def test_an_unknown_kernel_leaves_its_layer_without_a_cost(tmp_path):
    entry = f"""{product("f32")}
    odd = f32[2,32] custom-call(op), custom_call_target="mine", metadata={{op_name="jit(f)/up/inner/ffi_call"}}"""
    profile = analyzed(tmp_path, entry, events=["op", "odd"])
    assert [(row.flops, row.bytes, row.floor_us) for row in profile.layers[:2]] == [(None, None, None)] * 2
    assert profile.phases["generate"].floor_us is None


def test_library_calls_in_real_traces(real_traces):
    gemms = decode_prof.analyze(real_traces / "amd-mi300-jax-gemm.xplane.pb").ops
    side = {op.shape.split("]")[0]: (op.flops, op.bytes) for op in gemms if op.category == "matmul"}
    assert side["(bf16[4096,4096"] == (2 * 4096**3, 3 * 2 * 4096**2)
    profile = decode_prof.analyze(real_traces / "amd-mi300-jax-conv-8gpu.xplane.pb")
    (convolution,) = (op for op in profile.ops if op.category == "convolution" and op.flops)
    assert convolution.flops == 2 * (5120 * 34 * 31 * 53) * (16 * 2 * 2)
    assert convolution.count == 79  # kernels, for 5 executions on each of 8 devices
