"""From traces, and the run record if there is one, to a Profile."""

import collections
from collections.abc import Sequence

from decode_prof import names, run_folder
from decode_prof.analysis import checks, host_spans, steadiness, summary, timing
from decode_prof.analysis import devices as by_device
from decode_prof.analysis.findings import Finder
from decode_prof.analysis.ledger import Ledger
from decode_prof.analysis.placing import Placing
from decode_prof.analysis.results import Breakdown, Finding, Profile
from decode_prof.analysis.tables import PhaseTables
from decode_prof.peaks import divided
from decode_prof.record import Peaks, RunRecord
from decode_prof.span_file import RankSpans
from decode_prof.trace.form import Capture, Trace


def device_kind(captures: Sequence[Capture], run: RunRecord | None) -> str:
    recorded = [device.kind for device in run.devices] if run else []
    return next(iter(recorded + [trace.device_kind for capture in captures for trace in capture.hosts.values()]), "")


class Account:
    def __init__(self, captures: Sequence[Capture], ranks: Sequence[RankSpans] = ()) -> None:
        self.captures, self.ranks = captures, ranks
        self.traces: dict[int, list[Trace]] = collections.defaultdict(list)  # by rank
        for capture in captures:
            for turn, (host, trace) in enumerate(capture.hosts.items()):
                rank = run_folder.rank_of(host) if len(ranks) > 1 else ranks[0].header.rank if ranks else turn
                self.traces[rank].append(trace)
        self.placing = Placing(captures)
        self.book = Ledger(captures, self.placing)

    def profile(self, run: RunRecord | None, peaks: Peaks | None) -> Profile:
        kind, book = device_kind(self.captures, run), self.book
        timed = timing.time_steps(book.steps, run)
        steps, devices = timing.step_rows(book.steps, timed, run), by_device.rows(timed, book, self.placing)
        if peaks and kind == "cpu":
            hosts = collections.Counter(host for host, _ in {(row.host, row.device) for row in devices})
            peaks = divided(peaks, max(hosts.values(), default=1))
        spans = host_spans.table(self.ranks, self.traces)
        tables, phases, breakdowns = [], {}, {}
        findings: list[Finding] = []
        for phase in names.PHASES:
            mine = [step for step in timed if step.step.phase == phase]
            rows, on_devices = [row for row in steps if row.phase == phase], [d for d in devices if d.phase == phase]
            table = PhaseTables(phase, mine, self.placing, book, peaks) if mine else None
            if table or rows:
                phases[phase] = summary.summarise(rows, steadiness.usual(steps, phase, kind), table, on_devices)
            if table:
                tables.append(table)
                breakdowns[phase] = Breakdown(table.leaves, timing.traced_rows(book.steps, mine), table.of_step)
                if phase != names.OTHER or len(timed) == 1:
                    findings += Finder(table, phases[phase], on_devices, spans).find()
        workload = run.workload if run else None
        return Profile(
            device_kind=kind,
            workload=workload,
            phases=phases,
            ops=[row for table in tables for row in table.ops],
            layers=[row for table in tables for row in table.layers],
            steps=steps,
            devices=devices,
            spans=spans,
            checks=[
                *checks.run_checks(self.captures, book.steps, run),
                *checks.of_account(phases, kind, peaks),
                *host_spans.checks(self.ranks),
                *steadiness.run_checks(steps, kind),
            ],
            findings=sorted(findings, key=lambda finding: -finding.total_saving_us),
            headline=summary.headline(phases, workload, (graph.origins for graph in self.placing.graphs.values())),
            peaks=peaks,
            breakdowns=breakdowns,
        )
