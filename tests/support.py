"""What several test files share."""

import csv
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
# A model that compiles in about a second.
SMALL = {
    "base_num_decoder_layers": 1,
    "base_emb_dim": 32,
    "base_mlp_dim": 32,
    "head_dim": 4,
    "vocab_size": 256,
    "max_prefill_predict_length": 8,
    "max_target_length": 16,
}


def command(module, *arguments, **options):
    return subprocess.run(
        [sys.executable, "-m", module, *map(str, arguments)], capture_output=True, text=True, **options
    )


def table(path):
    with Path(path).open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def host_events(folder, plane_name="/host:CPU"):
    """(name, stats, duration in ns) of each host event under the folder, from JAX's own reader."""
    from jax.profiler import ProfileData

    return [
        (event.name, dict(event.stats), event.duration_ns)
        for path in sorted(Path(folder).glob("**/*.xplane.pb"))
        for plane in ProfileData.from_file(str(path)).planes
        if plane.name == plane_name
        for line in plane.lines
        for event in line.events
    ]


def marked_steps(folder):
    return [(name, stats["step"]) for name, stats, _ in host_events(folder) if name in ("prefill", "generate")]


def check_ids(profile, status="warning"):
    return {check.id for check in profile.checks if check.status == status}


def by(rows, field, phase=None):
    return {getattr(row, field): row for row in rows if phase is None or row.phase == phase}


def record(folder, step, steps=5, between=lambda: None, **details):
    """Traces calls of `step` with JAX alone. Nothing waits inside the markers."""
    import jax

    jax.block_until_ready(step())
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0
    with jax.profiler.trace(folder, profiler_options=options):
        for number in range(steps):
            with jax.profiler.StepTraceAnnotation("generate", step_num=number, **details):
                result = step()
            between()
        jax.block_until_ready(result)
    return folder
