import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from decode_prof.timings.curves import estimate

sizes = st.lists(st.integers(1, 10**6), min_size=2, max_size=8, unique=True)


@given(sizes, sizes, st.floats(0, 1), st.floats(0, 1), st.floats(0, 2))
def test_a_power_law_is_recovered_inside_any_grid(across, up, a, b, power):
    x, y = (min(axis) + share * (max(axis) - min(axis)) for axis, share in ((across, a), (up, b)))
    points = [((i, j), 3 * i * j**power) for i, j in itertools.product(across, up)]
    found = estimate(points, (x, y), (1, 2))
    assert (found.ms, found.extrapolated) == (pytest.approx(3 * x * y**power), False)


@given(
    st.dictionaries(st.integers(1, 10**4), st.floats(0, 1e3).map(lambda ms: round(ms, 6)), min_size=1),
    st.integers(1, 10**5),
)
def test_any_curve_gives_a_time_between_its_neighbours_or_at_most_in_proportion(curve, size):
    found = estimate([((each,), ms) for each, ms in curve.items()], (size,), (1,))
    below, above = [each for each in curve if each <= size], [each for each in curve if each >= size]
    assert found.extrapolated == (not below or not above)
    if above:
        limits = curve[max(below or [min(above)])], curve[min(above)]
    else:
        limits = curve[max(curve)], curve[max(curve)] * size / max(curve)
    assert min(limits) * (1 - 1e-9) <= found.ms <= max(limits) * (1 + 1e-9)


def test_a_fixed_cost_is_not_multiplied_and_noise_between_neighbours_is_not_extended():
    points = [((size,), 5 + size / 100 + noise) for size, noise in ((100, 0), (990, -0.5), (1000, 0))]
    assert estimate(points, (4000,), (1,)).ms == pytest.approx(45)


def test_a_ragged_grid_is_read_from_the_rows_that_reach_far_enough():
    points = [((batch, n), batch * n) for batch in (1, 16) for n in (32, 2048)] + [((6, 32), 1e6)]
    assert estimate(points, (6, 500), (1, 1)) == (pytest.approx(3000), 1)
