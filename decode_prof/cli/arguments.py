"""The command line's commands and options."""

import argparse
import math
from collections.abc import Callable, Sequence
from contextlib import suppress

from decode_prof import __version__, names


def parser() -> argparse.ArgumentParser:
    root = argparse.ArgumentParser(
        "decode-prof",
        description="Where each token's time goes in JAX LLM inference.",
        epilog="start with: decode-prof decode base.yml profiler_steps=5",
    )
    root.add_argument("--version", action="version", version=f"decode-prof {__version__}")
    commands = root.add_subparsers(required=True, dest="command", metavar="COMMAND")

    def add(name: str, summary: str, example: str) -> argparse.ArgumentParser:
        return commands.add_parser(
            name, help=summary, description=summary, epilog=f"example: decode-prof {name} {example}"
        )

    def add_configured(name: str, summary: str, example: str, override: str = "key=value") -> argparse.ArgumentParser:
        command = add(name, summary, example)
        command.add_argument("config", help="a YAML file, or the packaged base.yml, which documents every key")
        command.add_argument("overrides", nargs="*", default=[], metavar=override)
        return command

    add_configured("decode", "decode, trace the first steps and write the tables", "base.yml profiler_steps=5")

    def add_markers(command: argparse.ArgumentParser) -> None:
        command.add_argument(
            "--marker", action="append", default=[], metavar="PHASE=REGEX",
            help="take events with this whole name as steps of prefill, generate or mixed; other leaves them out",
        )  # fmt: skip

    def add_reader(name: str, summary: str, example: str) -> argparse.ArgumentParser:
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
        return reader

    folder_help = "where to write (default: the run folder, or beside the trace)"
    analyze = add_reader("analyze", "write the tables and the report for any trace", "host.xplane.pb --out t")
    analyze.add_argument("--out", metavar="DIR", help=folder_help)
    analyze.add_argument(
        "--only", action="extend", default=[], type=lambda text: text.split(","), metavar="NAMES",
        help="write only these, out of ops,layers,steps,devices,spans,summary,report",
    )  # fmt: skip

    analyze.add_argument("--tracks", action="store_true", help="also add a run's layers and spans to its timeline")

    table = add_reader("table", "print the layer tree or the op table", "RUN --table model --step 2")
    table.add_argument("--phase", choices=names.PHASES, help="default: generate, or the first that there is")
    table.add_argument(
        "--table", choices=("summary", "model", "ops", "devices"), default="summary",
        help="summary (the default) folds repeated layers, model keeps each, and devices finds a straggler",
    )  # fmt: skip
    table.add_argument("--step", type=int, help="one traced step, by its number in steps.csv (default: their mean)")
    table.add_argument("--depth", type=_positive, help="how many levels of the tree to show")

    plot = add_reader("plot", "draw prefill, and the generate steps over time", "RUN --by category")
    plot.add_argument("--out", metavar="DIR", help=folder_help)
    plot.add_argument("--by", choices=("module", "category"), default="module")
    plot.add_argument("--metric", choices=("time", "percent"), default="time")
    plot.add_argument("--top-k", type=_positive, default=12, help="groups to show; the rest are summed (default: 12)")
    plot.add_argument("--fold", action="append", default=[], metavar="MODULE", help="show this module whole")
    plot.add_argument("--format", choices=("png", "svg"), default="png")

    export = add_reader("export", "write another tool's format", "RUN --format vllm --out profile.json")
    export.add_argument("--format", choices=("vllm", "chrome"), required=True)
    export.add_argument("--out", metavar="FILE", required=True)

    diff = add("diff", "what changed between two runs, and whether it is noise", "before after --fail-above 10")
    diff.add_argument("runs", nargs="+", metavar="RUN", help="A and B: each a run, a trace, or a folder of runs")
    diff.add_argument("--vs", nargs="+", metavar="RUN", help="the runs of B; all those before it are then A's")
    diff.add_argument(
        "--fail-above",
        type=_amount("%"),
        metavar="PERCENT",
        help="exit 1 if B is slower by more than this and the noise",
    )
    for kind in ("json", "markdown", "html"):
        diff.add_argument(f"--{kind}", metavar="FILE", help="also write the comparison in this form")
    add_markers(diff)

    view = add("view", "open a run's timeline in TensorBoard, on 127.0.0.1", "profiles/cpu/llama-tiny/first")
    view.add_argument("run", help="a run folder, or a folder of them")
    view.add_argument("--port", type=int, help="default: the first free one from 6006; 0 takes any")

    example = "base.yml per_device_batch_size=1,4,16 dtype=f32,bf16"
    sweep = add_configured("sweep", "one run for each point of a grid, and sweep.csv", example, "key=a,b")
    sweep.add_argument(
        "--budget-ms", type=_amount("ms"), metavar="MS",
        help="name the point with the most tokens/s among those whose p90 step is within this; exit 1 if none is",
    )  # fmt: skip
    add_configured("calibrate", "time a model's ops on this device, for predict and simulators", "base.yml dtype=bf16")
    predict = add_configured(
        "predict", "times and memory of a config that was not run", "base.yml per_device_batch_size=5"
    )
    predict.add_argument("--json", metavar="FILE", help="also write the prediction as JSON")
    predict.add_argument("--check", action="store_true", help="also run it and three neighbours, and give the error")
    return root


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    """Overrides may also follow an option."""
    arguments, rest = (root := parser()).parse_known_args(argv)
    if rest and ("overrides" not in arguments or any(each.startswith("-") for each in rest)):
        hint = ". A config key is set as key=value, with no dashes" * ("overrides" in arguments)
        root.error(f"unrecognized arguments: {' '.join(rest)}{hint}")
    if rest:
        arguments.overrides += rest
    return arguments


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 1 or more")
    return int(text)


def _amount(unit: str) -> Callable[[str], float]:
    def parsed(text: str) -> float:
        with suppress(ValueError):
            if 0 <= (value := float(text.removesuffix(unit))) < math.inf:
                return value
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of 0 or more")

    return parsed
