import collections

from hypothesis import given
from hypothesis import strategies as st

from decode_prof.capture.schedule import Schedule
from decode_prof.record import Window

PHASES = st.lists(st.sampled_from(["prefill", "generate", "generate", "mixed"]), max_size=60)


@given(PHASES, st.integers(0, 5), st.integers(0, 6), st.integers(-1, 4))
def test_the_traced_steps_are_those_of_the_formula(phases, steps, skip, pause):
    period = 0 if pause < 0 else steps + pause
    schedule = Schedule(Window(steps, skip, period))
    taken = [(phase, *schedule.take(phase)) for phase in phases]
    decodes = [(capture, last) for phase, capture, last in taken if phase != "prefill"]
    places = [(index - skip) % (period or 999) if index >= skip else steps for index in range(len(decodes))]
    assert [(bool(capture), last) for capture, last in decodes] == [(at < steps, at == steps - 1) for at in places]
    assert max(collections.Counter(capture for capture, _ in decodes if capture).values(), default=0) <= steps
    if steps and phases[:1] == ["prefill"]:
        assert taken[0][1]


def test_endless_prefills_do_not_keep_a_window_open():
    schedule = Schedule(Window(2))
    captures = [schedule.take(phase)[0] for phase in ["prefill"] * 1000 + ["generate"] * 3]
    assert collections.Counter(captures) == {"decode": 32, None: 969, "decode-2": 2}
