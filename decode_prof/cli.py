"""The command line: parses, calls a command, and turns our errors into a message and an exit status."""

import argparse
import logging
import shlex
import shutil
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from decode_prof.errors import DecodeProfError
from decode_prof.report.text import printable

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

    analyze = add("analyze", "write the tables for a run or for any trace", "host.xplane.pb --out tables")
    analyze.add_argument("trace", help="a run folder, a folder of traces, or one trace file; a path or an fsspec URL")
    analyze.add_argument("--out", metavar="DIR", help="where to write (default: the run folder, or beside the trace)")
    analyze.add_argument(
        "--only", action="extend", default=[], type=lambda text: text.split(","), metavar="NAMES",
        help="write only these, out of ops,layers,steps,devices,summary",
    )  # fmt: skip
    analyze.add_argument(
        "--marker", action="append", default=[], metavar="PHASE=REGEX",
        help="take events with this whole name as steps of prefill, generate or mixed, or as other to leave them out",
    )  # fmt: skip
    analyze.set_defaults(command=_analyze)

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
    show(result.profile, console)
    console.print()
    say(console, f"Run folder: {result.folder}")
    if result.profile.ops and isinstance(result.folder, Path):
        say(console, f"Timeline:   {_command()} view {shlex.quote(str(result.folder))}")


def _analyze(arguments: argparse.Namespace) -> None:
    from rich.console import Console

    from decode_prof.commands import analyze, results
    from decode_prof.report.terminal import say, show
    from decode_prof.trace.markers import MarkerRules

    files, rules = results.select(arguments.only), MarkerRules(arguments.marker)
    source = analyze.find(arguments.trace)
    out = analyze.output_folder(arguments.out) if arguments.out else source.default_out
    show(analyze.process(source, out, files, rules), console := Console())
    console.print()
    say(console, f"Wrote {', '.join(files)} in {out}")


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
