"""Times every command and Python entry point on a small input and on one ten times as large, beside its peer.

python tools/bench.py [NAME ...] [--repeats 3]

A command is timed as a whole process. An entry point is timed from its call to its return, with its imports done.
Memory is the process's peak. Contenders take turns. It takes about 15 minutes and needs the `peers` extra; with names,
only the rows that start with one are run. The other scripts here go deeper into one feature each.
"""

import argparse
import compileall
import itertools
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from bench_analyze import XPROF

import decode_prof

ROOT = Path(__file__).resolve().parents[1]
GRID = {"per_device_batch_size": (1, 2, 4, 8), "max_prefill_predict_length": (16, 32, 64)}
TRANSFORMERS = """
import torch, transformers
config = transformers.LlamaConfig(vocab_size=8192, hidden_size=512, intermediate_size=1536, num_hidden_layers={layers},
                                  num_attention_heads=8, num_key_value_heads=4)
model, prompt = transformers.LlamaForCausalLM(config).eval(), torch.ones((1, 64), dtype=torch.long)
with torch.profiler.profile() as profile:
    tokens = model.generate(prompt, min_new_tokens=6, max_new_tokens=6)
model.generate(tokens, min_new_tokens=59, max_new_tokens=59)
profile.key_averages().table()
"""
LOOP = """
import jax, jax.numpy as jnp
f, x = jax.jit(lambda x: jnp.tanh(x @ x)), jnp.ones((384, 384))
x = f(x).block_until_ready()
"""
PROFILED = """
with decode_prof.Profiler("mine") as profiler:
    for _ in range({steps}):
        with profiler.generate() as step:
            x = step.result(f(x).block_until_ready())
"""
JAX_PROFILED = """
with jax.profiler.trace("theirs"):
    for _ in range(5):
        x = f(x).block_until_ready()
for _ in range({steps} - 5):
    x = f(x).block_until_ready()
"""
SPANS = {
    "trace_scope": "for _ in range({count}):\n    with decode_prof.trace_scope('a'): pass",
    "atrace_scope": "async def main():\n    for _ in range({count}):\n"
    "        async with decode_prof.atrace_scope('a'): pass\nasyncio.run(main())",
    "trace_perf": "f = decode_prof.trace_perf(lambda: None)\nfor _ in range({count}): f()",
    "instant": "for _ in range({count}): decode_prof.instant('a')",
}
RECORDING = "import asyncio\nprofiler = decode_prof.Profiler('spans', 0).__enter__()"
DUMPED = "for _ in range({count}): file.write(json.dumps(dict(name='a', ph='X', ts=time.time_ns(), dur=1, pid=1)))"


class Row(NamedTuple):
    name: str
    size: str
    ours: list  # of commands, which run one after another
    peer_name: str = ""
    peer: tuple = ()
    once: bool = False  # too long to repeat


def cli(*words):
    return [[sys.executable, "-m", "decode_prof", *map(str, words)]]


def script(code, *arguments):
    return [[sys.executable, "-c", code, *map(str, arguments)]]


def call(statement, setup=""):
    """Its own time goes into a file, and its process ends at once."""
    names = "[getattr(decode_prof, name) for name in decode_prof.__all__ if name in %r]" % statement  # noqa: UP031
    timed = f"started = time.perf_counter()\n{statement}\nwith open('seconds', 'w') as file:"
    return script(
        f"import json, os, time, decode_prof\n{names}\n{setup}\n{timed} print(time.perf_counter() - started, file=file)"
        "\nos._exit(0)"
    )


def rows(scale):
    layers, count, steps = 4 * scale, 100_000 * scale, 200 * scale
    depth, run, size = f"base_num_decoder_layers={layers}", f"runs/cpu/llama-tiny/{layers}", f"{layers} layers"
    trace, tables = next(Path(run).rglob("*.xplane.pb")), f"base_output_directory=tables-{scale}"
    xprof, peer = (
        script(XPROF, shutil.copy(trace, Path(f"{layers}.xplane.pb").resolve())),
        script(TRANSFORMERS.format(layers=layers)),
    )
    if scale == 1:
        yield Row("--help", "", cli("--help"), "python", script(""))
        yield Row("a config error", "", cli("decode", "base.yml", "profiler_step=5"), "python", script(""))
    yield Row("decode", size, cli("decode", "base.yml", depth), "Transformers, torch.profiler", peer)
    yield Row("analyze", size, cli("analyze", run), "XProf", xprof)
    yield Row("table", size, cli("table", run), "XProf", xprof)
    yield Row("plot", size, cli("plot", run))
    for kind in ("vllm", "chrome"):
        yield Row(f"export {kind}", size, cli("export", run, "--format", kind, "--out", "out.json"))
    yield Row("diff", size, cli("diff", run, run), "XProf on both", xprof * 2)
    yield Row("view", size, cli("view", run, "--port", 0))
    grid = {key: values[: None if scale > 1 else 1] for key, values in GRID.items()}
    swept = [f"{key}={','.join(map(str, values))}" for key, values in grid.items()]
    points = [[f"{k}={v}" for k, v in zip(grid, each, strict=True)] for each in itertools.product(*grid.values())]
    grid_size = f"{len(points)} point{'s' * (scale > 1)}"
    separate = [cli("decode", "base.yml", "prefill_repeats=5", *point)[0] for point in points]
    yield Row("sweep", grid_size, cli("sweep", "base.yml", *swept), "separate runs", separate, once=True)
    model = "model_name=gpt2-124m" if scale > 1 else "base_num_decoder_layers=1"
    yield Row("calibrate", "GPT-2" if scale > 1 else "12M", cli("calibrate", "base.yml", model), once=True)
    yield Row("predict", f"rows x {scale}", cli("predict", "base.yml", tables))
    yield Row("run()", size, call(f"decode_prof.run('base.yml', [{depth!r}])"))
    yield Row("analyze()", size, call(f"decode_prof.analyze({run!r})"))
    yield Row("diff()", size, call(f"decode_prof.diff({run!r}, {run!r})"))
    yield Row("sweep()", grid_size, call(f"decode_prof.sweep('base.yml', {swept})"), once=True)
    limit = f"calibration_max_step_ms={5 * scale}"
    yield Row("calibrate()", f"to {5 * scale} ms", call(f"decode_prof.calibrate('base.yml', [{limit!r}])"), once=True)
    yield Row("predict()", f"rows x {scale}", call(f"decode_prof.predict('base.yml', [{tables!r}])"))
    ours, theirs = (call(each.format(steps=steps), LOOP) for each in (PROFILED, JAX_PROFILED))
    yield Row("Profiler", f"{steps} steps", ours, "jax.profiler, no tables", theirs)
    modules = f"from flax import nnx\nm = nnx.Sequential(*[nnx.Linear(1, 1, rngs=nnx.Rngs(0)) for _ in range({steps})])"
    yield Row("annotate", f"{steps} modules", call("decode_prof.annotate(m)", modules))
    dumped = call(DUMPED.format(count=count), "file = open('events', 'w')")
    for name, code in SPANS.items():
        yield Row(name, f"{count:,}", call(code.format(count=count), RECORDING), "json.dumps", dumped)


def measure(commands):
    """Seconds and peak MB. `view` is timed until it prints its link."""
    seconds = megabytes = 0
    for command in commands:
        (own := Path("seconds")).unlink(missing_ok=True)
        started = time.perf_counter()
        with tempfile.TemporaryFile() as log, subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log) as process:
            (process.stdout.readline if "view" in command else process.stdout.read)()
            if "view" in command:
                process.kill()
            _, status, usage = os.wait4(process.pid, 0)
            if status and not {"view", "profiler_step=5"} & set(command):
                sys.exit(f"{command} failed:\n{log.seek(0) or log.read().decode()}")
        seconds += float(own.read_text()) if own.exists() else time.perf_counter() - started
        megabytes = max(megabytes, usage.ru_maxrss / 1024)
    return seconds, megabytes


def prepare(scale):
    keys = f"base_num_decoder_layers={4 * scale}", "base_output_directory=runs", f"run_name={4 * scale}"
    measure(cli("decode", "base.yml", *keys))
    for path in shutil.copytree(ROOT / "tests/stored/1", Path(f"tables-{scale}")).glob("compute/**/*.csv"):
        header, *lines = path.read_text().splitlines(keepends=True)
        path.write_text("".join([header, *lines * scale]))


def cells(row, repeats):
    turns = [[measure(each) for each in (row.ours, row.peer) if each] for _ in range(1 if row.once else repeats)]
    (seconds, megabytes), *peer = (map(statistics.median, zip(*side, strict=True)) for side in zip(*turns, strict=True))
    theirs = [f"{other:.2f} s, {memory:.0f} MB ({other / seconds:.1f}x)" for other, memory in peer]
    return f"{row.size + ': ' if row.size else ''}{seconds:.2f} s, {megabytes:.0f} MB", "".join(theirs)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=[""], metavar="NAME")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    compileall.compile_dir(Path(decode_prof.__file__).parent, quiet=1)  # as pip does, and did for the peers
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        for scale in (1, 10):
            prepare(scale)
        large = {row.name: row for row in rows(10)}
        print("| What | Small | Large | Peer | Peer, small | Peer, large |\n|---|---|---|---|---|---|")
        for row in rows(1):
            if row.name.startswith(tuple(arguments.names)):
                small = cells(row, arguments.repeats)
                big = cells(large[row.name], arguments.repeats) if row.name in large else ("", "")
                print(f"| {' | '.join((row.name, small[0], big[0], row.peer_name, small[1], big[1]))} |", flush=True)


if __name__ == "__main__":
    main()
