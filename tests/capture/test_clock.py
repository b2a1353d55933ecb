import threading

from decode_prof.capture.clock import StepClock
from decode_prof.record import Step


class Output:
    """Stands for an array that becomes ready when the test says so."""

    def __init__(self, donated=False):
        self.ready, self.donated = threading.Event(), donated

    def is_ready(self):
        return self.ready.is_set()

    def block_until_ready(self):
        if self.donated:
            raise RuntimeError("Array has been deleted.")
        self.ready.wait()


def test_a_step_starts_at_the_last_end_or_at_its_launch():
    # Two launches at 0 and 1, which end at 100 and 130; then a pause, and a launch at 500 that ends at 520.
    clock = StepClock(iter([0, 1, 100, 130, 500, 520]).__next__)
    first, second, third = Output(), Output(), Output()
    timings = [clock.launch(Step("generate", 0, None, None)), clock.launch(Step("generate", 0, None, None))]
    clock.finish(timings[0], [Output(donated=True), first])
    clock.finish(timings[1], [second])
    assert [timing.entry.wall_ns for timing in timings] == [None, None]  # finishing did not wait
    for output in (first, second, third):
        output.ready.set()
    clock.drain()
    timings.append(clock.launch(Step("generate", 0, None, None)))
    clock.finish(timings[2], [third])
    clock.close()
    assert [timing.entry.wall_ns for timing in timings] == [100, 30, 20]


def test_a_step_whose_outputs_were_all_donated_is_not_added_to_the_next():
    clock = StepClock(iter([0, 1, 2, 200, 310]).__next__)
    timings = [clock.launch(Step("generate", 0, None, None)) for _ in range(3)]
    outputs = Output(donated=True), Output(), Output()
    for timing, output in zip(timings, outputs, strict=True):
        clock.finish(timing, [output])
    for output in outputs:
        output.ready.set()
    clock.close()
    assert [timing.entry.wall_ns for timing in timings] == [None, None, 110]


def test_the_loop_takes_an_end_that_the_waiting_thread_has_not_woken_for():
    clock = StepClock(iter([0, 100, 101]).__next__)
    timing, output = clock.launch(Step("generate", 0, None, None)), Output()
    clock.finish(timing, [output])
    output.is_ready = lambda: True  # but the thread sleeps on, as it does while the loop holds the GIL
    clock.launch(Step("generate", 0, None, None))
    seen = timing.entry.wall_ns
    output.ready.set()
    clock.close()
    assert (seen, timing.entry.wall_ns) == (100, 100)
