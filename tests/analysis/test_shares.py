import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from decode_prof.analysis import shares
from decode_prof.trace.form import Op, Timeline

OPS = [Op("a", "matmul"), Op("b", "collective"), Op("c", "copy")]
TICK = 720720  # divisible by any number of overlapping events
EVENTS = st.tuples(st.integers(0, 40), st.integers(0, 12), st.integers(0, 2), st.sampled_from([0, 0, 5]))


@given(st.lists(EVENTS, min_size=1, max_size=12))
def test_each_moment_goes_to_the_ops_of_the_first_rank(events):
    events.sort()
    expected = [0.0] * len(events)
    for tick in range(60):
        running = [(op if tick < start + length else 3, row) for row, (start, length, op, late) in enumerate(events)
                   if start <= tick < start + length + late]  # fmt: skip
        owners = [row for rank, row in running if rank == min(running)[0]]
        for row in owners:
            expected[row] += 1 / len(owners)
    start, length, op, late = np.array(events).T
    start, length, late = start * TICK, length * TICK, late * TICK
    timeline = Timeline("GPU:0", op, op * 0, start, length, length, start + length + late)
    assert (shares.shares_ps(timeline, shares.ranks(OPS)) / TICK).tolist() == pytest.approx(expected)
