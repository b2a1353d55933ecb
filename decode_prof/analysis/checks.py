"""Says how far the results can be trusted. Our own run is held to its record; any other trace only gets warnings."""

import collections
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

from decode_prof import names
from decode_prof.analysis.ledger import Step
from decode_prof.analysis.results import Check, PhaseSummary
from decode_prof.names import Phase
from decode_prof.record import STALE_NAMES, Peaks, RunRecord
from decode_prof.trace.form import Capture
from decode_prof.units import duration

_UNATTRIBUTED, _GUESSED = 5, 25  # percent of a step


def run_checks(captures: Sequence[Capture], steps: Sequence[Step], run: RunRecord | None) -> list[Check]:
    marked = [step for step in steps if step.phase != names.OTHER]
    checks = [*_gaps(captures), *_compilation(captures, marked, run), *_short_steps(marked)]
    if run:
        return [*checks, *_window(marked, run), *_hosts(captures, run), *_extent(run), *_recording(run)]
    if not marked and steps:
        message = "No step markers were found, so all ops are under `other`. Name yours with --marker PHASE=REGEX."
        checks.append(Check("no_markers", "warning", message))
    if empty := [step for step in marked if not step.work]:
        message = f"No ops were found for {_listed(empty)}, so the means leave them out."
        checks.append(Check("empty_steps", "warning", message))
    return checks


def _listed(steps: Sequence[Step]) -> str:
    return _few([f"{step.phase} step {step.marker.step}".removesuffix(" None") for step in steps])


def _few(texts: Sequence[str]) -> str:
    return ", ".join(texts[:3]) + (f" and {len(texts) - 3} more" if len(texts) > 3 else "")


def _gaps(captures: Sequence[Capture]) -> Iterator[Check]:
    several = sum(len(capture.hosts) for capture in captures) > 1
    for capture in captures:
        for host, trace in capture.hosts.items():
            for gap in trace.gaps:
                fatal = gap.id == "no_ops"
                where = f"{capture.name}/{host}: " if several else ""
                yield Check(gap.id, "error" if fatal else "warning", where + gap.message)


def _severity(run: RunRecord | None) -> Literal["error", "warning"]:
    """What must never happen in the built-in loop may be a fact of life in a user's."""
    return "error" if run and run.workload else "warning"


def _compilation(captures: Sequence[Capture], steps: Sequence[Step], run: RunRecord | None) -> Iterator[Check]:
    named = [
        f"{step.phase} step {step.step} ({', '.join(dict.fromkeys(step.compiled))})"
        for step in (run.steps if run else ())
        if step.compiled and step.capture
    ]
    during = _few(named) or _listed([step for step in steps if step.marker.compiled])
    if during or (any(t.compiled for capture in captures for t in capture.hosts.values()) and (run or not steps)):
        message = f"JAX compiled inside {during or 'the trace'}, which inflates its time. Warm up before tracing."
        yield Check("compilation", _severity(run), message)
    elif run and captures:
        yield Check("compilation", "ok", "Nothing was compiled inside the window.")


def _short_steps(steps: Sequence[Step]) -> Iterator[Check]:
    """A trace that starts or stops in the middle of a step leaves that step with too few ops."""
    alike = collections.defaultdict(list)
    for step in steps:
        if step.work:
            alike[step.capture, step.phase].append((sum(work.events for work in step.work), step))
    for group in alike.values():
        fewest = min((events for events, _ in group[1:-1] or group[:1]))
        if short := [step for events, step in (group[0], group[-1]) if events < 0.9 * fewest]:
            message = f"Fewer ops than in the other steps were found for {_listed(short)}: the trace may have cut it."
            yield Check("short_steps", "warning", message)


def _window(steps: Sequence[Step], run: RunRecord) -> Iterator[Check]:
    if not run.captures:
        return
    expected = collections.Counter((step.phase, step.step) for step in run.steps if step.capture)
    found = collections.Counter((step.phase, step.marker.step) for step in steps)
    if run.status != "complete":  # the step that was cut has a marker and no time
        steps = [step for step in steps if (step.phase, step.marker.step) in expected]
        found &= expected
    wanted, got = (collections.Counter(phase for phase, _ in each.elements()) for each in (expected, found))
    described = " and ".join(f"{count} {phase}" for phase, count in wanted.items()) or "no"
    if found != expected:
        seen = " and ".join(f"{got[phase]} {phase}" for phase in wanted | got)
        severity = _severity(run) if run.processes > 1 else "error"  # a user's ranks need not be in step
        yield Check("window", severity, f"The window had {described} steps, but the trace has markers for {seen}.")
    elif empty := [step for step in steps if not step.work]:
        yield Check("window", _severity(run), f"The trace has no ops for {_listed(empty)}.")
    else:
        yield Check("window", "ok", f"The trace has {described} steps, each with ops.")


def _hosts(captures: Sequence[Capture], run: RunRecord) -> Iterator[Check]:
    for capture in captures:
        if len(capture.hosts) != run.processes:
            message = (
                f"Capture {capture.name} has the traces of {len(capture.hosts)} of {run.processes} hosts. "
                "All of them must reach the run folder: use a shared one, or for the main job a URL."
            )
            yield Check("hosts", _severity(run), message)


def _extent(run: RunRecord) -> Iterator[Check]:
    traced = sum(step.phase != names.PREFILL and step.capture is not None for step in run.steps)
    if run.status != "complete":
        yield Check("incomplete_run", "warning", f"The run ended early ({run.status}), after {len(run.steps)} steps.")
    elif run.window and traced < run.window.steps:
        message = (
            f"profiler_steps is {run.window.steps}, but the window had only {traced} generate steps; all were traced."
        )
        yield Check("short_window", "warning", message)


def _recording(run: RunRecord) -> Iterator[Check]:
    yield from (Check("profiler_fault", "warning", f"The profiler failed: {fault}") for fault in run.faults[:3])
    if untimed := sum(step.wall_ns is None for step in run.steps):
        message = (
            f"The end of {untimed} of {len(run.steps)} steps was not seen, so only those that were traced have a time. "
            "In each step, pass step.result() an output that the next step does not donate, such as the token."
        )
        yield Check("untimed_steps", "warning", message)
    if late := [
        f"{step.phase} step {step.step} ({step.compiled[0]})"
        for step in run.steps
        if step.compiled and not step.capture
    ]:
        yield Check("untraced_compilation", "warning", f"JAX compiled outside the window, in {_few(late)}.")
    if STALE_NAMES in run.flags and run.captures:
        message = (
            "A hit in JAX's compile cache brings back the scope names of the code that filled it. If yours have "
            "changed, set jax_compilation_cache_include_metadata_in_key."
        )
        yield Check("stale_names", "warning", message)


def of_account(phases: Mapping[Phase, PhaseSummary], kind: str, peaks: Peaks | None) -> Iterator[Check]:
    traced = {phase: summary for phase, summary in phases.items() if summary.wall_us}
    if not traced:
        return
    phase = names.main_phase(traced)
    summary = traced[phase]
    shares = summary.attributed_by_percent
    lacking, guessed = shares.get("none", 0), shares.get("neighbour", 0) + shares.get("order", 0)
    message = f"Of the {phase} time, {lacking:.1f}% has no scope, and {guessed:.1f}% has one that is only a guess."
    if lacking > _UNATTRIBUTED or guessed > _GUESSED:
        yield Check("coverage", "warning", f"{message} Name modules with jax.named_scope, and analyze the .xplane.pb.")
    else:
        yield Check("coverage", "ok", message)
    if (spread := summary.layer_by_percent.get("equal_parts", 0)) > _GUESSED:
        message = (
            f"{spread:.0f}% of the {phase} time is in ops that serve all layers at once, and was divided equally. If "
            "XLA:CPU made the loop one kernel, set XLA_FLAGS=--xla_disable_hlo_passes=small-while-loop-hoisting."
        )
        yield Check("equal_parts", "warning", message)
    if peaks is None and summary.needed_bytes:
        yield Check(
            "no_peaks", "warning", f"There are no floors, since the peaks of {kind!r} are not known. See --peaks."
        )
    for phase, summary in traced.items():
        if summary.floor_us and summary.wall_us and summary.wall_us < summary.floor_us:
            message = (
                f"The {phase} step is faster than its floor of {duration(summary.floor_us)}: its weights fit in the "
                "processor's caches, or the peaks are too low."
            )
            yield Check("below_floor", "warning", message)
