import numpy as np
import pytest

from decode_prof.timings import ops, samples

ORDER = (ops.EMBED, *ops.OF_A_LAYER, *ops.HEAD, ops.ALL_REDUCE)


def seen(first, rest, device_ms, wall_ms):
    step = [[each.get(op, 0) for op in ORDER] for each in (first, rest)]
    return samples.Traced(np.array([step] * 3, float), device_ms, wall_ms)


def test_pauses_are_spread_and_what_only_the_first_layer_pays_is_not_multiplied():
    traced = seen({"mlp/up": 3}, {"mlp/up": 3 * 2, "lm_head": 1}, device_ms=11, wall_ms=13)
    found = {op: times[0] for op, times in samples.per_layer(traced, [11.5], 4, on_cpu=False).items() if times[0]}
    assert found == pytest.approx({"mlp/up": 2.2, "lm_head": 1.1, "embed": 1.1, ops.HOST: 0.5})


@pytest.mark.parametrize("layers, first", [(1, 5), (4, 1), (4, 5)])
def test_a_cpu_s_ops_add_up_to_the_untraced_step(layers, first):
    traced = seen({"mlp/up": first}, {"mlp/up": 2 * (layers - 1), "sample": 1}, device_ms=18, wall_ms=20)
    found = {op: np.median(times) for op, times in samples.per_layer(traced, [9, 10, 30], layers, on_cpu=True).items()}
    assert sum(ms * (layers if op in ops.OF_A_LAYER else 1) for op, ms in found.items()) == pytest.approx(10)
    assert found[ops.HOST] == pytest.approx(1)
