import pytest

import decode_prof
from decode_prof.analysis import scopes
from tests.built import Plane, hlo_trace, kernel, save


@pytest.mark.parametrize(
    ("name_stack", "scope"),
    [
        ("jit(f)/jit(main)/add", ""),
        ("jit(f)/layer_0/attention/core/jit(_where)/select_n", "layer_0/attention/core"),
        ("jit(f)/layer_0/gqs,gsd->gqd/dot_general", "layer_0"),
        ("jit(<lambda>)/while/body/closed_call/mlp/cond/branch_1_fun/up/mul", "mlp/up"),
        ("jit(f)/transpose(jvp(Model))/vmap(head)/body/add", "Model/head/body"),
        ("jit(f)/a/squeeze;jit(f)/b/reshape", "a"),
        ("jit(f)/mlp/while/body/eval_jaxpr/up/mul", "mlp/up"),
        ("jit(f)/a/pjit[name=a/b]", "a"),
    ],
)
def test_name_stacks(name_stack, scope):
    assert "/".join(scopes.of_name_stack(name_stack)) == scope


@pytest.mark.parametrize(
    ("path", "scope"),
    [
        ("weights['layer_0']['mlp']['up']['kernel']", "Model/layer_0/mlp/up"),
        ("state['layers'][0]['mlp']['up']['kernel'].value", "Model/layer_0/mlp/up"),
        ("variables['params']['head']['kernel']", "head"),
        ("params['net.blocks.3.weight']", "net/blocks_3"),
        ("leaves[12]", ""),
    ],
)
def test_argument_paths_join_the_scopes_that_are_known(path, scope):
    known = scopes.KnownScopes([("Model", "layer_0", "mlp", "activation")])
    module = scopes.of_argument(path)
    assert "/".join(known.align(module) or module) == scope


def test_a_path_that_fits_several_layers_joins_none():
    known = scopes.KnownScopes([("layer_0", "mlp"), ("layer_1", "mlp")])
    assert known.align(scopes.of_argument("params['mlp'][1]")) == ()
    assert known.align(scopes.of_argument("params['blocks'][1]['mlp']['w']")) == ("layer_1", "mlp")


HLO = """
HloModule jit_f
crossing {
  a = f32[8,8] parameter(0)
  inner = f32[8,8] dot(a, a), lhs_contracting_dims={1}, rhs_contracting_dims={0}, metadata={op_name="jit(f)/one/dot"}
  ROOT last = f32[8,8] negate(inner), metadata={op_name="jit(f)/two/neg"}
}
ENTRY main {
  w = bf16[8,8] parameter(0), metadata={op_name="params['three']['kernel']"}
  x = f32[8,8] parameter(1), metadata={op_name="x"}
  across = f32[8,8] fusion(x), kind=kOutput, calls=crossing, metadata={op_name="jit(f)/two/neg"}
  upcast = f32[8,8] convert(w)
  bare = f32[8,8] dot(across, upcast), lhs_contracting_dims={1}, rhs_contracting_dims={0}
  added = f32[8,8] copy(bare)
  named = f32[8,8] tanh(added), metadata={op_name="jit(f)/four/tanh"}
  ROOT outside = f32[8,8] exponential(named), metadata={op_name="jit(f)/exp"}
}
"""
PLACES = {
    "across": ("one", "fusion"),
    "upcast": ("three", "weights"),
    "bare": ("three", "weights"),
    "added": ("four", "neighbour"),
    "named": ("four", "metadata"),
    "outside": ("[unattributed]", "none"),
}


def test_each_kind_of_evidence(tmp_path):
    device = Plane("/device:GPU:0", {"Stream #1": [kernel("k", 10 * i, 5, i, op) for i, op in enumerate(PLACES)]})
    profile = decode_prof.analyze(save(tmp_path / "t", Plane("/host:metadata", hlo={"jit_f(7)": HLO}), device))
    assert {op.op: (op.scope, op.attributed_by) for op in profile.ops} == PLACES


def test_loops_that_xla_merged_keep_their_own_layers(tmp_path):
    first = 'metadata={op_name="jit(f)/layer_0/mlp/while/body/up/tanh"}'
    bodies = "".join(
        f"more{i} {{ c{i} = f32[8] parameter(0)\n ROOT yes{i} = pred[] constant(true) }}\n"
        f"body{i} {{ p{i} = f32[8] parameter(0)\n ROOT act{i} = f32[8] tanh(p{i}), {first} }}\n"
        for i in range(2)
    )
    loops = "".join(
        f"x{i + 1} = f32[8] while(x{i}), condition=more{i}, body=body{i}, "
        f'metadata={{op_name="jit(f)/layer_{i}/mlp/while"}}\n'
        for i in range(2)
    )
    hlo = f"HloModule jit_f\n{bodies}ENTRY main {{ x0 = f32[8] parameter(0)\n{loops} }}"
    profile = decode_prof.analyze(hlo_trace(tmp_path / "t", hlo, [("act0", 1), ("act1", 2)]))
    assert {op.scope: op.total_us for op in profile.ops} == {"layer_0/mlp/up": 1, "layer_1/mlp/up": 2}
