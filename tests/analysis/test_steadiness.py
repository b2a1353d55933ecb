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
    checks = list(steadiness.run_checks(steps))
    assert {check.id for check in checks if check.status == "warning"} == warnings
    assert len(checks) == 3
