"""Digests made up by a model of a noisy machine."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from decode_prof.analysis.comparison import compare
from decode_prof.analysis.digest import Digest, Part, PhaseDigest
from decode_prof.record import Probe

SCOPES = [*(f"layer_{index}/mlp" for index in range(4)), "head"]


def run(seed=0, machine=1.0, uniform=1.0, slow=None, extra_us=0.0, kind="cpu", tokens=1):
    """`machine` shows in the probe, and `uniform` does not. `slow` scales one layer, and `extra_us` is a new op."""
    noise, spread = random.Random(seed), 0.05 if kind == "cpu" else 0.002
    speed = machine * uniform * noise.lognormvariate(0, spread)

    def part(scope, shape, time_us):
        return Part(scope, "matmul", shape, "dot", time_us * speed * noise.lognormvariate(0, spread), 1, 1e6, 1e6)

    parts = [part(scope, "f32[8]", 200 * (slow if slow and scope == "layer_1/mlp" else 1)) for scope in SCOPES]
    parts += [part("layer_2/extra", "f32[9]", extra_us)] * bool(extra_us)
    walls = [sum(each.usual_us for each in parts) * noise.lognormvariate(0, spread) for _ in range(40)]
    probe = Probe([round(1e6 * machine)] * 2, [10**6] * 2, 0) if kind == "cpu" else None
    return Digest(kind, True, {}, probe, {"generate": PhaseDigest(walls, tokens, 5, parts)})


def change(before, after):
    sides = (
        {str(n): each for n, each in enumerate(side if isinstance(side, list) else [side])} for side in (before, after)
    )
    return compare(*sides).phases["generate"]


@given(st.integers(0, 999), st.floats(0.5, 2))
def test_a_slower_machine_is_no_change_and_hides_none(seed, machine):
    same = change(run(seed), run(seed + 1, machine))
    assert (same.verdict, same.low_percent < same.measured_percent < same.high_percent) == ("within noise", True)
    found = change(run(seed), run(seed + 1, machine, extra_us=250))
    assert (found.verdict, found.layers[0].name, found.ops[0].status) == ("slower", "layer_2", "appeared")
    assert found.low_percent < 25 < found.high_percent
    assert (found.layers[0].flops_change, found.layers[-2].name) == (1e6, "[machine]")


@given(st.integers(0, 999), st.floats(0.5, 2), st.floats(0.3, 3), st.floats(0, 900), st.sampled_from(["cpu", "H200"]))
def test_the_causes_add_up_to_the_measured_change(seed, machine, uniform, extra_us, kind):
    found = change(run(seed, kind=kind), run(seed + 1, machine, uniform, extra_us=extra_us, kind=kind))
    for causes in (found.layers, found.modules, found.categories, found.ops):
        assert sum(cause.change_us for cause in causes) == pytest.approx(found.after_us - found.before_us, abs=0.02)
    assert found.low_percent <= found.change_percent <= found.high_percent
    assert (found.verdict == "within noise") == (found.low_percent <= 0 <= found.high_percent)


@pytest.mark.parametrize("kind", ["cpu", "H200"])
def test_a_layer_is_told_from_a_slowdown_throughout(kind):
    one = change(run(kind=kind), run(1, slow=2.25, kind=kind))
    assert (one.verdict, one.layers[0].name, one.layers[0].flops_change) == ("slower", "layer_1", 0)
    everything = change(run(kind=kind), run(1, uniform=2, kind=kind))
    largest = max(everything.layers, key=lambda cause: cause.change_us)
    assert (everything.verdict, largest.name) == ("slower", "[throughout]")
    assert change(run(1, uniform=2, kind=kind), run(kind=kind)).verdict == "faster"


def test_further_runs_see_a_smaller_change():
    before, after = [run(seed) for seed in range(8)], [run(seed, uniform=1.2) for seed in range(8, 16)]
    single, several = change(before[0], after[0]), change(before, after)
    assert (single.verdict, several.verdict) == ("within noise", "slower")
    assert several.detectable_percent < 20 < single.detectable_percent


def test_different_workloads_are_compared_per_token_too():
    found = change(run(kind="H200"), run(uniform=2, kind="H200", tokens=8))
    assert (found.change_percent, found.per_token_percent) == pytest.approx((100, -75))
