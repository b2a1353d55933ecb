"""The command line: calls a command, and turns our errors into a message and an exit status."""

import argparse
import logging
import shlex
import shutil
import signal
import sys
import threading
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from decode_prof import names
from decode_prof.arguments import parse
from decode_prof.errors import CheckError, DecodeProfError, InputError
from decode_prof.report.text import printable

if TYPE_CHECKING:
    from decode_prof.analysis.results import Profile
    from decode_prof.commands.sources import Source

_PIPE_WIDTH = 160
_INTERRUPTED = 130  # as a shell reports SIGINT
_TEXTS_SHOWN, _TEXT_WIDTH = 2, 300


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parse(argv)
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    if threading.current_thread() is threading.main_thread():  # as a scheduler ends a job
        signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        _COMMANDS[arguments.command](arguments)
    except DecodeProfError as error:
        print(f"error: {printable(str(error))}", file=sys.stderr)
        return error.exit_status
    except KeyboardInterrupt:
        return _INTERRUPTED
    return 0


def _decode(arguments: argparse.Namespace) -> None:
    from decode_prof.commands.job import run

    _log_progress()
    result = run(arguments.config, arguments.overrides)
    if result.profile is None:
        return

    from rich.console import Console

    from decode_prof.report.terminal import say, show

    console, random = Console(), result.profile.workload and result.profile.workload.random_weights
    label, width = ("Text (random weights)", 40) if random else ("Text", _TEXT_WIDTH)
    for text in list(dict.fromkeys(result.text))[: 1 if random else _TEXTS_SHOWN]:
        say(console, f"{label}: {text[:width]}{'...' * (len(text) > width)}")
    console.print()
    show(result.profile, console, result.without_command_buffers)
    console.print()
    say(console, f"Run folder: {result.folder}")
    if isinstance(result.folder, Path):
        say(console, f"Report:     {result.folder / 'report.html'}")
    if result.profile.ops and isinstance(result.folder, Path):
        say(console, f"Timeline:   {_command()} view {shlex.quote(str(result.folder))}")


def _analyze(arguments: argparse.Namespace) -> None:
    from rich.console import Console

    from decode_prof.commands import analyze, results, sources
    from decode_prof.report.terminal import say, show

    files, source = results.select(arguments.only), sources.find(arguments.trace)
    out = analyze.output_folder(arguments.out) if arguments.out else source.default_out
    if arguments.tracks and (source.root.remote or not source.run):
        raise InputError("--tracks changes the trace, so it takes only a local run folder.")
    profile = analyze.process(source, out, files, arguments.marker, arguments.peaks, arguments.tracks)
    show(profile, console := Console())
    console.print()
    say(console, f"Wrote {', '.join(results.wanted(profile, files))} in {out}")


def _read(arguments: argparse.Namespace) -> "tuple[Source, Profile]":
    """For a view, which leaves stdout to its own result."""
    from rich.console import Console

    from decode_prof.commands import analyze, sources
    from decode_prof.report.terminal import warn

    source = sources.find(arguments.trace)
    profile = analyze.process(source, None, (), arguments.marker, arguments.peaks)
    warn(profile, Console(stderr=True))
    return source, profile


def _table(arguments: argparse.Namespace) -> None:
    from decode_prof.commands import views
    from decode_prof.report import table

    _, profile = _read(arguments)
    phase, step = views.choose(profile, arguments.phase, arguments.step)
    _print(table.lines(profile, phase, arguments.table, step, arguments.depth, _width()))


def _width() -> int:
    return shutil.get_terminal_size((_PIPE_WIDTH, 0)).columns


def _print(lines: Iterable[tuple[str, str]]) -> None:
    from rich.console import Console
    from rich.segment import Segment, Segments

    console = Console()
    console.print(
        Segments([Segment(f"{text}\n", console.get_style(style or "none")) for text, style in lines]), crop=False
    )


def _diff(arguments: argparse.Namespace) -> None:
    from decode_prof.commands import saving
    from decode_prof.commands.diff import diff
    from decode_prof.report import diff as report

    if not arguments.vs and len(arguments.runs) != 2:
        raise InputError("diff takes A B, or for several runs on each side, A1 A2 ... --vs B1 B2 ...")
    sides, limit = (arguments.runs, arguments.vs) if arguments.vs else arguments.runs, arguments.fail_above
    comparison = diff(*sides, markers=arguments.marker, complete=limit is not None)
    for out, render in (
        (arguments.json, report.json),
        (arguments.markdown, report.markdown),
        (arguments.html, report.page),
    ):
        if out:
            saving.save(render(comparison), out, [*comparison.before, *comparison.after])
    _print(report.lines(comparison, _width()))
    if limit is not None and (failed := comparison.failures(limit)):
        slower = " and ".join(f"{phase} is {comparison.phases[phase].change_percent:.1f}% slower" for phase in failed)
        raise CheckError(f"{slower}, which is beyond both {limit:g}% and the noise.")


def _plot(arguments: argparse.Namespace) -> None:
    from decode_prof.commands import analyze, views
    from decode_prof.report.plots import Options

    source, profile = _read(arguments)
    out = analyze.output_folder(arguments.out) if arguments.out else source.default_out
    options = Options(arguments.by, arguments.metric, arguments.top_k, arguments.fold, arguments.format)
    print(printable(f"Wrote {', '.join(views.plot(profile, out, options))} in {out}"))


def _export(arguments: argparse.Namespace) -> None:
    from decode_prof.commands import saving, sources, views

    if arguments.format == "chrome":
        source = sources.find(arguments.trace)
        content = views.export_chrome(source, arguments.marker)
    else:
        source, profile = _read(arguments)
        content = views.export_vllm(profile)
        if missing := {names.PREFILL, names.GENERATE} - set(profile.breakdowns):
            print(f"Warning: vLLM's plot script also needs a {min(missing)} step.", file=sys.stderr)
    saving.save(content, arguments.out, [str(source.root)])
    print(printable(f"Wrote {arguments.out}"))


def _view(arguments: argparse.Namespace) -> None:
    from decode_prof.commands.view import view

    with suppress(KeyboardInterrupt):
        view(arguments.run, arguments.port, lambda line: print(printable(line), flush=True))


def _sweep(arguments: argparse.Namespace) -> None:
    from decode_prof.commands.sweep import TABLE, sweep
    from decode_prof.report.sweep import lines

    _log_progress()
    result = sweep(arguments.config, arguments.overrides)
    _print(lines(result.points, _width()))
    print(printable(f"Wrote {TABLE}, prefill.png and generate.png in {result.folder}"))


def _calibrate(arguments: argparse.Namespace) -> None:
    from decode_prof.commands.calibrate import calibrate

    _log_progress()
    for path in calibrate(arguments.config, arguments.overrides):
        print(printable(f"Wrote {path}"))


def _predict(arguments: argparse.Namespace) -> None:
    from decode_prof import record
    from decode_prof.commands import saving
    from decode_prof.commands.predict import predict
    from decode_prof.report.prediction import lines

    if arguments.check:
        _log_progress()
    prediction = predict(arguments.config, arguments.overrides, check=arguments.check)
    if arguments.json:
        saving.save(record.encode(prediction), arguments.json, [arguments.config])
    _print(lines(prediction, _width()))


def _log_progress() -> None:
    """Our own progress goes to stderr through absl's handler, as plain lines. Libraries stay at warnings."""
    from absl import flags
    from absl import logging as absl_logging

    class Plain(logging.Formatter):
        def formatMessage(self, record: logging.LogRecord) -> str:
            return printable(record.message)

    flags.FLAGS.mark_as_parsed()  # absl's own stay at their defaults
    absl_logging.use_absl_handler()
    absl_logging.get_absl_handler().setFormatter(Plain())
    absl_logging.set_verbosity(absl_logging.WARNING)
    logging.getLogger("decode_prof").setLevel(logging.INFO)


def _command() -> str:
    """How to call this installation again, whether or not its environment is activated."""
    if shutil.which("decode-prof"):
        return "decode-prof"
    python = Path(sys.executable)
    if python.is_relative_to(Path.cwd()):
        python = python.relative_to(Path.cwd())
    return f"{shlex.quote(str(python))} -m decode_prof"


_COMMANDS = {
    "decode": _decode,
    "analyze": _analyze,
    "table": _table,
    "plot": _plot,
    "export": _export,
    "diff": _diff,
    "view": _view,
    "sweep": _sweep,
    "calibrate": _calibrate,
    "predict": _predict,
}
