from hypothesis import given
from hypothesis import strategies as st

from decode_prof import record
from decode_prof.analysis.ledger import Step, Work
from decode_prof.analysis.timing import time_steps
from decode_prof.trace.form import Marker


@given(st.lists(st.tuples(st.integers(20, 99), st.integers(0, 5), st.integers(0, 19)), min_size=1))
def test_ends_that_were_seen_late_keep_the_total_and_leave_room_for_the_ops(steps):
    """Each step is busy, then idle, and its end is seen with a delay, which comes out of the next step's time."""
    delays = [0] + [delay for _, _, delay in steps]
    seen = [busy + idle + delay - delays[index] for index, (busy, idle, delay) in enumerate(steps)]
    run = record.RunRecord(
        status="complete", started="", versions={}, flags={}, devices=[], window=None, captures=["c"],
        steps=[record.Step("generate", index, "c", wall_ns) for index, wall_ns in enumerate(seen)],
    )  # fmt: skip
    traced = [
        Step("c", Marker("generate", 0, index), index, [Work("h", "d", 0, 0, 1, busy * 1000, 0, 0)])
        for index, (busy, _, _) in enumerate(steps)
    ]
    walls = [step.wall_ps // 1000 for step in time_steps(traced, run)]
    assert sum(walls) == sum(seen)
    assert all(wall >= busy for wall, (busy, _, _) in zip(walls, steps, strict=True))
