"""Other engines' markers, in built Kineto traces."""

import json

import pytest

import decode_prof
from decode_prof.trace.markers import MarkerRules
from tests.support import check_ids


@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("generate", ("generate", None, None)),
        ("execute_context_2(30)_generation_5(5)", ("mixed", 7, 35)),
        ("execute_context_1(888_788544)_generation_0(0)", ("prefill", 1, 888)),
        ("execute_32_context_0(sq0sk0)_generation_32(sq32sk55086)", ("generate", 32, 32)),
        ("execute_context_0(0)_generation_0(0)", ("other", 0, None)),
        ("step[DECODE bs=32]", ("generate", 32, None)),
        ("step[EXTEND bs=15 toks=15360]", ("prefill", 15, 15360)),
        ("step[IDLE bs=0]", ("other", 0, None)),
        ("decode[bs=3/4 tok=3 d=3]", ("generate", 3, 3)),
        ("prefill[bs=4 tok=90 p=1 d=3]", ("mixed", 4, 90)),
        ("eager_decode[bs=2 tok=2 ctx=[5, 6]]", ("generate", 2, 2)),
        ("dummy_decode[bs=1]", ("other", None, None)),
        ("capture_graph_bs_8", ("other", None, None)),
        ("generate_report", None),
        ("$engine.py:12 generate", None),
    ],
)
def test_names(name, read):
    marker = MarkerRules().read(name)
    assert (marker and (marker.phase, marker.batch, marker.tokens)) == read


def kineto(path, markers, launches, launch_thread=1):
    """The nth launch, at the given time, makes a kernel that lasts n + 1 us. Times count from 1970."""

    def span(cat, name, ts, dur, tid=1, pid=50, **args):
        return {
            "ph": "X",
            "cat": cat,
            "name": name,
            "pid": pid,
            "tid": tid,
            "ts": 1.7e15 + ts,
            "dur": dur,
            "args": args,
        }

    events = [span("user_annotation", *marker) for marker in markers]
    events += [span("gpu_user_annotation", *marker, pid=0) for marker in markers]
    for number, time in enumerate(launches, 1):
        events.append(span("cuda_runtime", "cudaLaunchKernel", time, 1, launch_thread, correlation=number))
        events.append(span("kernel", "gemm", 1000 + 10 * number, number, 7, pid=0, correlation=number))
    path.write_text(json.dumps({"traceEvents": events}))
    return path


def steps(path, **options):
    return [(step.phase, step.busy_us) for step in decode_prof.analyze(path, **options).steps]


@pytest.mark.parametrize(
    ("markers", "expected"),
    [
        ([("generate", 0, 40), ("prefill", 1, 9), ("decode[bs=1]", 11, 9)], [("prefill", 1), ("generate", 2)]),
        ([("execute_context_1(5)_generation_0(0)", 0, 30), ("step[EXTEND bs=1]", 11, 9)], [("prefill", 6)]),
        ([("warmup", 0, 20), ("prefill", 1, 9), ("generate", 11, 8), ("generate", 21, 9)], [("generate", 3)]),
        ([("generate", 0, 20), ("dummy_decode[bs=1]", 1, 9), ("generate", 21, 9)], [("generate", 3)]),
    ],
    ids=["a request around its steps", "two names for a step", "steps of a warm-up", "a dummy step"],
)
@pytest.mark.parametrize("launch_thread", [1, 999])
def test_nested_markers(tmp_path, markers, expected, launch_thread):
    assert steps(kineto(tmp_path / "t", markers, [5, 15, 25], launch_thread)) == expected


def test_the_users_own_markers(tmp_path):
    path = kineto(tmp_path / "t", [("first", 0, 9), ("next 1", 10, 9)], [5, 15])
    assert steps(path) == [("other", 3)]
    assert steps(path, markers=["prefill=first", r"generate=next \d+"]) == [("prefill", 1), ("generate", 2)]
    assert check_ids(decode_prof.analyze(path, markers=["generate=next"])) == {
        "no_markers",
        "unused_marker",
        "coverage",
    }


@pytest.mark.parametrize("rule", ["decode=step", "generate", "generate=step["])
def test_a_bad_rule(rule):
    with pytest.raises(decode_prof.InputError, match="marker"):
        MarkerRules([rule])
