"""From traces, and the run record if there is one, to a Profile."""

from collections.abc import Sequence

from decode_prof import names
from decode_prof.analysis import checks, ledger, timing
from decode_prof.analysis.results import LayerRow, OpRow, Profile
from decode_prof.analysis.summary import summarise
from decode_prof.analysis.tables import PhaseTables
from decode_prof.record import RunRecord
from decode_prof.trace.form import Capture


def build_profile(captures: Sequence[Capture], run: RunRecord | None = None) -> Profile:
    book = ledger.build(captures)
    timed = timing.time_steps(book.steps, run)
    steps, devices = timing.step_rows(book.steps, timed, run), timing.device_rows(timed)
    ops: list[OpRow] = []
    layers: list[LayerRow] = []
    phases = {}
    for phase in names.PHASES:
        phase_timed = [step for step in timed if step.step.phase == phase]
        phase_steps = [step for step in steps if step.phase == phase]
        phase_ops = []
        if phase_timed:
            tables = PhaseTables(phase, book.ops[phase], [step.wall_ps for step in phase_timed])
            ops += (phase_ops := tables.op_rows())
            layers += tables.layer_rows()
        if phase_timed or phase_steps:
            phases[phase] = summarise(phase_steps, phase_timed, phase_ops, [d for d in devices if d.phase == phase])
    kinds = (
        [device.kind for device in run.devices] if run else [t.device_kind for c in captures for t in c.hosts.values()]
    )
    workload = run.workload if run else None
    return Profile(
        kinds[0], workload, phases, ops, layers, steps, devices, checks.run_checks(captures, book.steps, run)
    )
