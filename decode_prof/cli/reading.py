"""The commands that take a trace. Each imports what it needs when it is called."""

import argparse
import functools
from contextlib import suppress
from typing import TYPE_CHECKING

from decode_prof import names
from decode_prof.cli import output
from decode_prof.errors import CheckError, InputError

if TYPE_CHECKING:
    from decode_prof.analysis.results import Profile
    from decode_prof.commands.sources import Source


def analyze(arguments: argparse.Namespace) -> None:
    from decode_prof.commands import analyze, results, sources
    from decode_prof.report.terminal import say, show

    files, source = results.select(arguments.only), sources.find(arguments.trace)
    out = analyze.output_folder(arguments.out) if arguments.out else source.default_out
    if arguments.tracks and (source.root.remote or not source.run):
        raise InputError("--tracks changes the trace, so it takes only a local run folder.")
    profile = analyze.process(source, out, files, arguments.marker, arguments.peaks, arguments.tracks)
    show(profile, console := output.Screen())
    console.print()
    say(console, f"Wrote {', '.join(results.wanted(profile, files))} in {out}")


def table(arguments: argparse.Namespace) -> None:
    from decode_prof.commands import views
    from decode_prof.report import table

    if arguments.table == "devices" and arguments.step is not None:
        raise InputError("--table devices gives the mean over the traced steps, so it takes no --step.")
    _, profile = _read(arguments, cached=arguments.step is None)
    phase, step = views.choose(profile, arguments.phase, arguments.step)
    output.lines(table.lines(profile, phase, arguments.table, step, arguments.depth, output.width()))


def plot(arguments: argparse.Namespace) -> None:
    from decode_prof.commands import analyze, views
    from decode_prof.report.plots import Options

    source, profile = _read(arguments)
    out = analyze.output_folder(arguments.out) if arguments.out else source.default_out
    options = Options(arguments.by, arguments.metric, arguments.top_k, arguments.fold, arguments.format)
    output.tell(f"Wrote {', '.join(views.plot(profile, out, options))} in {out}")


def export(arguments: argparse.Namespace) -> None:
    from decode_prof.commands import saving, sources, views

    if arguments.format == "chrome":
        source = sources.find(arguments.trace)
        content = views.export_chrome(source, arguments.marker)
    else:
        source, profile = _read(arguments)
        content = views.export_vllm(profile)
        if missing := {names.PREFILL, names.GENERATE} - set(profile.breakdowns):
            output.tell(f"Warning: vLLM's plot script also needs a {min(missing)} step.", stderr=True)
    saving.save(content, arguments.out, [str(source.root)])
    output.tell(f"Wrote {arguments.out}")


def diff(arguments: argparse.Namespace) -> None:
    from decode_prof import record
    from decode_prof.commands import saving
    from decode_prof.commands.diff import diff
    from decode_prof.report import diff as report

    if not arguments.vs and len(arguments.runs) != 2:
        raise InputError("diff takes A B, or for several runs on each side, A1 A2 ... --vs B1 B2 ...")
    sides, limit = (arguments.runs, arguments.vs) if arguments.vs else arguments.runs, arguments.fail_above
    comparison = diff(*sides, markers=arguments.marker, complete=limit is not None)
    for out, render in (
        (arguments.json, record.encode),
        (arguments.markdown, report.markdown),
        (arguments.html, report.page),
    ):
        if out:
            saving.save(render(comparison), out, [*comparison.before, *comparison.after])
    output.lines(report.lines(comparison, output.width()))
    if limit is not None and (failed := comparison.failures(limit)):
        slower = " and ".join(f"{phase} is {comparison.phases[phase].change_percent:.1f}% slower" for phase in failed)
        raise CheckError(f"{slower}, which is beyond both {limit:g}% and the noise.")


def view(arguments: argparse.Namespace) -> None:
    from decode_prof.commands.view import view

    with suppress(KeyboardInterrupt):
        view(arguments.run, arguments.port, output.tell)


def _read(arguments: argparse.Namespace, cached: bool = False) -> "tuple[Source, Profile]":
    """For a view, which leaves stdout to its own result."""
    from decode_prof.commands import analyze, saved, sources
    from decode_prof.report.terminal import warn

    source = sources.find(arguments.trace)
    afresh = functools.partial(analyze.process, source, None, (), arguments.marker, arguments.peaks)
    profile = saved.profile_of(source, afresh) if cached and not (arguments.marker or arguments.peaks) else afresh()
    warn(profile, output.Screen(stderr=True))
    return source, profile
