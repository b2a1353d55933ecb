"""Built traces."""

import pytest

import decode_prof
from tests.built import hlo_trace
from tests.support import by

DOT = "lhs_contracting_dims={1}, rhs_contracting_dims={0}"


def test_a_fusion_of_two_layers_is_shared_by_their_work(tmp_path):
    hlo = f"""HloModule jit_f
    both {{
      x = f32[8,64] parameter(0)
      v = f32[64,64] parameter(1)
      w = f32[64,192] parameter(2)
      a = f32[8,64] dot(x, v), {DOT}, metadata={{op_name="jit(f)/layer_0/mlp/dot_general"}}
      ROOT b = f32[8,192] dot(a, w), {DOT}, metadata={{op_name="jit(f)/layer_1/attn/dot_general"}}
    }}
    ENTRY main {{
      p = f32[8,64] parameter(0)
      q = f32[64,64] parameter(1)
      r = f32[64,192] parameter(2)
      ROOT f = f32[8,192] fusion(p, q, r), kind=kCustom, calls=both, metadata={{op_name="jit(f)/layer_1/attn/max"}}
    }}"""
    profile = decode_prof.analyze(hlo_trace(tmp_path / "t", hlo, [("f", 100)]))
    layers = by(profile.layers, "scope")
    assert (layers["layer_0/mlp"].per_step_us, layers["layer_1/attn"].per_step_us) == (25, 75)
    assert layers["layer_0"].flops == 2 * 8 * 64 * 64
    assert (profile.ops[0].shared_with, profile.phases["generate"].shared_percent) == ("layer_0/mlp 25%", 100)


def test_a_value_recomputed_in_every_layer_is_not_charged_to_the_first(tmp_path):
    bodies = "".join(
        f"""body{i} {{
          p{i} = f32[64] parameter(0)
          table{i} = f32[64] sine(p{i}), metadata={{op_name="jit(f)/layer_0/rope/sin"}}
          ROOT m{i} = f32[64] multiply(p{i}, table{i}), metadata={{op_name="jit(f)/layer_{i}/rope/mul"}}
        }}\n"""
        for i in range(4)
    )
    calls = "\n".join(f"x{i + 1} = f32[64] fusion(x{i}), kind=kLoop, calls=body{i}" for i in range(4))
    hlo = f"HloModule jit_f\n{bodies}ENTRY main {{ x0 = f32[64] parameter(0)\n{calls} }}"
    profile = decode_prof.analyze(hlo_trace(tmp_path / "t", hlo, ["x1", "x2", "x3", "x4"]))
    assert [row.per_step_us for row in profile.layers if row.depth == 1] == pytest.approx([10] * 4)
