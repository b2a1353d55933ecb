import random

import pytest

from decode_prof.analysis import steadiness
from decode_prof.analysis.results import StepRow


@pytest.mark.parametrize(
    ("factor", "warnings"),
    [
        (lambda step: 1, set()),
        (lambda step: 1.3 if step < 5 else 1, {"traced_slowdown"}),
        (lambda step: 1 + step / 200, {"drift"}),
        (lambda step: 2 - step / 200, {"drift"}),
        (lambda step: 50 if step == 77 else 1, {"outliers"}),
    ],
)
def test_each_fault_raises_only_its_own_warning(factor, warnings):
    noise = random.Random(0)
    steps = [
        StepRow(phase="generate", step=step, traced=step < 5, wall_us=1000 * factor(step) * noise.uniform(0.95, 1.05))
        for step in range(200)
    ]
    checks = list(steadiness.run_checks(steps, "cpu"))
    assert {check.id for check in checks if check.status == "warning"} == warnings
    assert len(checks) == 3


def accelerator_steps(count, idle_us=400):
    """Three traced steps, one that starts on an idle device after the window, and then steps of 1000 us."""
    walls = [1400] * 3 + [1900] + [1000] * (count - 4)
    return [
        StepRow(phase="generate", step=step, traced=step < 3, wall_us=wall, idle_us=idle_us if step < 3 else None)
        for step, wall in enumerate(walls)
    ]


@pytest.mark.parametrize(("kind", "count", "first"), [("NVIDIA H200", 7, 4), ("NVIDIA H200", 6, 0), ("cpu", 7, 0)])
def test_an_accelerators_usual_steps_are_apart_from_the_window_if_there_are_enough(kind, count, first):
    steps = accelerator_steps(count)
    assert steadiness.usual(steps, "generate", kind) == steps[first:]


@pytest.mark.parametrize(("idle_us", "tracing_us"), [(700, 400), (150, 150)])
def test_only_idle_time_is_put_down_to_tracing(idle_us, tracing_us):
    steps = accelerator_steps(9, idle_us)
    assert steadiness.tracing_us(steps[:3], steps[4:]) == tracing_us


def test_a_prefill_of_another_length_says_nothing_of_tracing():
    traced = StepRow(phase="prefill", step=0, traced=True, wall_us=900, idle_us=800, tokens=512)
    others = [StepRow(phase="prefill", step=step, traced=False, wall_us=200, tokens=16) for step in (1, 2, 3)]
    assert steadiness.tracing_us([traced], others) is None
