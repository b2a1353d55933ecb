"""Built traces, in which each kernel's op is known."""

import pytest

import decode_prof
from tests.built import Plane, kernel, save
from tests.support import check_ids

BODIES = "".join(f"b{i} {{ p{i} = f32[8] parameter(0)\n ROOT r{i} = f32[8] tanh(p{i}) }}\n" for i in range(3))
LAYERS = "".join(
    f"""gemm.{i} = f32[8] custom-call(act.{i}), custom_call_target="__cublas$gemm", metadata={{op_name="f/l{i}/up/dot"}}
    act.{i + 1} = f32[8] fusion(gemm.{i}), kind=kLoop, calls=b{i}, metadata={{op_name="f/l{i}/act/tanh"}}\n"""
    for i in range(3)
)
HLO = f"HloModule jit_f, is_scheduled=true\n{BODIES}ENTRY main {{ act.0 = f32[8] parameter(0)\n{LAYERS} }}"
# The three fusions are identical, so all run the first one's kernel. The second product takes two kernels.
RUN = [
    ("sm90_gemm", 1),
    ("act_1", 2),
    ("sm90_gemm", 3),
    ("splitk_reduce", 1),
    ("act_1", 8),
    ("sm90_gemm", 16),
    ("act_1", 32),
]


def analyzed(tmp_path, events, hlo=HLO):
    kernels = [kernel(name, 100 * turn, time, 1, "command_buffer_1") for turn, (name, time) in enumerate(events)]
    planes = Plane("/host:metadata", hlo={"jit_f(7)": hlo}), Plane("/device:GPU:0", {"Stream #1": kernels})
    return decode_prof.analyze(save(tmp_path / "t", *planes))


@pytest.mark.parametrize("runs", [1, 3])
def test_kernels_go_to_their_own_layers(tmp_path, runs):
    profile = analyzed(tmp_path, RUN * runs)
    expected = {"l0/up": 1, "l0/act": 2, "l1/up": 4, "l1/act": 8, "l2/up": 16, "l2/act": 32}
    assert {op.scope.removeprefix("f/"): op.total_us / runs for op in profile.ops} == expected
    assert check_ids(profile) & {"hidden_ops", "mapped_ops"} == {"mapped_ops"}


def test_kernels_that_do_not_come_out_even_stay_hidden(tmp_path):
    profile = analyzed(tmp_path, RUN[2:])
    assert {op.scope for op in profile.ops} == {"[unattributed]"}
    assert "hidden_ops" in check_ids(profile)


def test_a_copy_goes_to_the_instruction_between_its_neighbours(tmp_path):
    hlo = HLO.replace('custom-call(act.1), custom_call_target="__cublas$gemm"', "copy(act.1)")
    profile = analyzed(tmp_path, [*RUN[:2], ("memcpy32_post", 4), *RUN[4:]], hlo)
    assert {op.op: op.total_us for op in profile.ops}["gemm.1"] == 4
    assert "hidden_ops" not in check_ids(profile)


def test_one_kernel_inside_and_outside_a_loop(tmp_path):
    def fusion(name, operand, function):
        return f'{name} = f32[8] fusion({operand}), kind=kLoop, calls={function}, metadata={{op_name="f/{name}/op"}}\n'

    others = "".join(
        f"{f}s {{ {f}_p = f32[8] parameter(0)\n ROOT {f}_r = f32[8] {f}({f}_p) }}\n" for f in ("sine", "log")
    )
    hlo = f"""HloModule jit_f, is_scheduled=true\n{BODIES}{others}
    more {{ c = f32[8] parameter(0)\n ROOT yes = pred[] constant(true) }}
    body {{ x = f32[8] parameter(0)\n {fusion("wave", "x", "sines")} ROOT {fusion("inner", "wave", "b0")} }}
    ENTRY main {{ y = f32[8] parameter(0)\n loop = f32[8] while(y), condition=more, body=body
    {fusion("outer", "loop", "b1")} ROOT {fusion("last", "outer", "logs")} }}"""
    profile = analyzed(tmp_path, [("wave", 1), ("inner", 2)] * 3 + [("inner", 16), ("last", 32)], hlo)
    assert {op.op: op.total_us for op in profile.ops} == {"wave": 3, "inner": 6, "outer": 16, "last": 32}


def test_a_real_trace_with_its_op_names_hidden(real_traces, monkeypatch):
    path = real_traces / "amd-mi300-jax-attention.xplane.pb"
    truth = {
        (op.program_id, op.op): (op.count, op.total_us) for op in decode_prof.analyze(path).ops if op.source or op.shape
    }
    monkeypatch.setattr("decode_prof.trace.gpu._is_hidden", lambda *_: True)
    mapped = {(op.program_id, op.op): (op.count, op.total_us) for op in decode_prof.analyze(path).ops if op.shape}
    assert mapped.items() <= truth.items()
    assert len(mapped) > len(truth) / 2
