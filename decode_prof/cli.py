"""The command line: parses, calls a command, and turns our errors into a message and an exit status."""

import argparse
import logging
import math
import shlex
import shutil
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from decode_prof import names
from decode_prof.errors import CheckError, DecodeProfError, InputError
from decode_prof.report.text import printable

if TYPE_CHECKING:
    from decode_prof.analysis.results import Profile
    from decode_prof.commands.analyze import Source

_Command = Callable[[argparse.Namespace], None]
_PIPE_WIDTH = 160
_INTERRUPTED = 130  # as a shell reports SIGINT
_TEXTS_SHOWN, _TEXT_WIDTH = 2, 300


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    try:
        arguments.command(arguments)
    except DecodeProfError as error:
        print(f"error: {printable(str(error))}", file=sys.stderr)
        return error.exit_status
    except KeyboardInterrupt:
        return _INTERRUPTED
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("decode-prof", description="Where each token's time goes in JAX LLM inference.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(name: str, summary: str, example: str) -> argparse.ArgumentParser:
        return commands.add_parser(
            name, help=summary, description=summary, epilog=f"example: decode-prof {name} {example}"
        )

    decode = add("decode", "decode, trace the first steps and write the tables", "configs/base.yml profiler_steps=5")
    decode.add_argument("config", help="a YAML file; configs/base.yml documents every key")
    decode.add_argument("overrides", nargs="*", default=[], metavar="key=value")
    decode.set_defaults(command=_decode)

    def add_markers(command: argparse.ArgumentParser) -> None:
        command.add_argument(
            "--marker", action="append", default=[], metavar="PHASE=REGEX",
            help="take events with this whole name as steps of prefill, generate or mixed; other leaves them out",
        )  # fmt: skip

    def add_reader(name: str, summary: str, example: str, command: _Command) -> argparse.ArgumentParser:
        reader = add(name, summary, example)
        reader.add_argument(
            "trace", help="a run folder, a folder of traces, or one trace file; a path or an fsspec URL"
        )
        add_markers(reader)
        reader.add_argument(
            "--peaks",
            metavar="FILE",
            help="YAML with lines like `NAME: {bandwidth_gb_per_s: 819, tflops: {bf16: 197}}`",
        )
        reader.set_defaults(command=command)
        return reader

    folder_help = "where to write (default: the run folder, or beside the trace)"
    analyze = add_reader("analyze", "write the tables and the report for any trace", "host.xplane.pb --out t", _analyze)
    analyze.add_argument("--out", metavar="DIR", help=folder_help)
    analyze.add_argument(
        "--only", action="extend", default=[], type=lambda text: text.split(","), metavar="NAMES",
        help="write only these, out of ops,layers,steps,devices,spans,summary,report",
    )  # fmt: skip

    analyze.add_argument("--tracks", action="store_true", help="also add a run's layers and spans to its timeline")

    table = add_reader("table", "print the layer tree or the op table", "RUN --table model --step 2", _table)
    table.add_argument("--phase", choices=names.PHASES, help="default: generate, or the first that there is")
    table.add_argument(
        "--table", choices=("summary", "model", "ops"), default="summary",
        help="summary (the default) folds repeated layers, and model keeps each",
    )  # fmt: skip
    table.add_argument("--step", type=int, help="one traced step, by its number in steps.csv (default: their mean)")
    table.add_argument("--depth", type=_positive, help="how many levels of the tree to show")

    plot = add_reader("plot", "draw prefill, and the generate steps over time", "RUN --by category", _plot)
    plot.add_argument("--out", metavar="DIR", help=folder_help)
    plot.add_argument("--by", choices=("module", "category"), default="module")
    plot.add_argument("--metric", choices=("time", "percent"), default="time")
    plot.add_argument("--top-k", type=_positive, default=12, help="groups to show; the rest are summed (default: 12)")
    plot.add_argument("--fold", action="append", default=[], metavar="MODULE", help="show this module whole")
    plot.add_argument("--format", choices=("png", "svg"), default="png")

    export = add_reader("export", "write another tool's format", "RUN --format vllm --out profile.json", _export)
    export.add_argument("--format", choices=("vllm", "chrome"), required=True)
    export.add_argument("--out", metavar="FILE", required=True)

    diff = add("diff", "what changed between two runs, and whether it is noise", "before after --fail-above 10")
    diff.add_argument("runs", nargs="+", metavar="RUN", help="A and B: each a run, a trace, or a folder of runs")
    diff.add_argument("--vs", nargs="+", metavar="RUN", help="the runs of B; all those before it are then A's")
    diff.add_argument(
        "--fail-above",
        type=_percentage,
        metavar="PERCENT",
        help="exit 1 if B is slower by more than this and the noise",
    )
    for kind in ("json", "markdown", "html"):
        diff.add_argument(f"--{kind}", metavar="FILE", help="also write the comparison in this form")
    add_markers(diff)
    diff.set_defaults(command=_diff)

    view = add("view", "open a run's timeline in TensorBoard, on 127.0.0.1", "profiles/cpu/llama-tiny/first")
    view.add_argument("run", help="a run folder, or a folder of them")
    view.add_argument("--port", type=int, help="default: the first free one from 6006; 0 takes any")
    view.set_defaults(command=_view)
    return parser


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


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 1 or more")
    return int(text)


def _analyze(arguments: argparse.Namespace) -> None:
    from rich.console import Console

    from decode_prof.commands import analyze, results
    from decode_prof.report.terminal import say, show

    files, source = results.select(arguments.only), analyze.find(arguments.trace)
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

    from decode_prof.commands import analyze
    from decode_prof.report.terminal import warn

    source = analyze.find(arguments.trace)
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
    from decode_prof.commands import views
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
            views.save(render(comparison), out, [*comparison.before, *comparison.after])
    _print(report.lines(comparison, _width()))
    if limit is not None and (failed := comparison.failures(limit)):
        slower = " and ".join(f"{phase} is {comparison.phases[phase].change_percent:.1f}% slower" for phase in failed)
        raise CheckError(f"{slower}, which is beyond both {limit:g}% and the noise.")


def _percentage(text: str) -> float:
    with suppress(ValueError):
        if 0 <= (value := float(text.removesuffix("%"))) < math.inf:
            return value
    raise argparse.ArgumentTypeError(f"{text!r} is not a percentage of 0 or more")


def _plot(arguments: argparse.Namespace) -> None:
    from decode_prof.commands import analyze, views
    from decode_prof.report.plots import Options

    source, profile = _read(arguments)
    out = analyze.output_folder(arguments.out) if arguments.out else source.default_out
    options = Options(arguments.by, arguments.metric, arguments.top_k, arguments.fold, arguments.format)
    print(printable(f"Wrote {', '.join(views.plot(profile, out, options))} in {out}"))


def _export(arguments: argparse.Namespace) -> None:
    from decode_prof.commands import analyze, views

    if arguments.format == "chrome":
        source = analyze.find(arguments.trace)
        content = views.export_chrome(source, arguments.marker)
    else:
        source, profile = _read(arguments)
        content = views.export_vllm(profile)
        if missing := {names.PREFILL, names.GENERATE} - set(profile.breakdowns):
            print(f"Warning: vLLM's plot script also needs a {min(missing)} step.", file=sys.stderr)
    views.save(content, arguments.out, [str(source.root)])
    print(printable(f"Wrote {arguments.out}"))


def _view(arguments: argparse.Namespace) -> None:
    from decode_prof.commands.view import view

    with suppress(KeyboardInterrupt):
        view(arguments.run, arguments.port, lambda line: print(printable(line), flush=True))


def _log_progress() -> None:
    """Our own progress goes to stderr through absl's handler, as plain lines. Libraries stay at warnings."""
    from absl import logging as absl_logging

    absl_logging.use_absl_handler()
    absl_logging.get_absl_handler().setFormatter(logging.Formatter("%(message)s"))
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
