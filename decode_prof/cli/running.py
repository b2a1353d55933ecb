"""The commands that take a config. Each imports what it needs when it is called."""

import argparse
import shlex
import shutil
import sys
from pathlib import Path

from decode_prof.cli import output
from decode_prof.errors import CheckError

_TEXTS_SHOWN, _TEXT_WIDTH = 2, 300


def decode(arguments: argparse.Namespace) -> None:
    from decode_prof.commands.job import run

    output.log_progress()
    result = run(arguments.config, arguments.overrides)
    if result.profile is None:
        return

    from decode_prof.report.terminal import say, show

    console, random = output.Screen(), result.profile.workload and result.profile.workload.random_weights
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


def sweep(arguments: argparse.Namespace) -> None:
    from decode_prof.commands.sweep import TABLE, sweep
    from decode_prof.report.sweep import label, lines

    output.log_progress()
    result = sweep(arguments.config, arguments.overrides)
    output.lines(lines(result.points, output.width()))
    output.tell(f"Wrote {TABLE}, prefill.png and generate.png in {result.folder}")
    if (budget := arguments.budget_ms) is not None:
        if (best := result.best(budget)) is None:
            raise CheckError(f"no point's generate step has a p90 within {budget:g} ms.")
        output.lines([(f"Most tokens/s with a p90 within {budget:g} ms: {label(best.values)}", "bold")])


def calibrate(arguments: argparse.Namespace) -> None:
    from decode_prof.commands.calibrate import calibrate

    output.log_progress()
    for path in calibrate(arguments.config, arguments.overrides):
        output.tell(f"Wrote {path}")


def predict(arguments: argparse.Namespace) -> None:
    from decode_prof import record
    from decode_prof.commands import saving
    from decode_prof.commands.predict import predict
    from decode_prof.report.prediction import lines

    if arguments.check:
        output.log_progress()
    prediction = predict(arguments.config, arguments.overrides, check=arguments.check)
    if arguments.json:
        saving.save(record.encode(prediction), arguments.json, [arguments.config])
    output.lines(lines(prediction, output.width()))


def _command() -> str:
    """How to call this installation again, whether or not its environment is activated."""
    if shutil.which("decode-prof"):
        return "decode-prof"
    python = Path(sys.executable)
    if python.is_relative_to(Path.cwd()):
        python = python.relative_to(Path.cwd())
    return f"{shlex.quote(str(python))} -m decode_prof"
