"""Simulates one request in the real Vidur on our tables, runs the same request, and accounts for the difference.

python -m venv vidur-env && vidur-env/bin/pip install vidur==0.0.26
python tools/vidur_check.py vidur-env/bin/python FOLDER [key=value ...]

FOLDER is a base_output_directory. The model is calibrated if it has no tables there. The exit status is 1 if Vidur's
time is not what its own rules make of our tables, to within what its forests can fit.
"""

import argparse
import csv
import subprocess
import sys
import tempfile
from pathlib import Path

import decode_prof
from decode_prof.config.load import load
from decode_prof.model.source import resolve
from decode_prof.timings import ops
from decode_prof.timings.ops import Call
from decode_prof.timings.store import Store
from decode_prof.timings.vidur.dense import call_of

LAUNCHER = Path(__file__).parents[1] / "examples/run_vidur.py"
TOLERANCE = 0.1
COUNTED = [op for op in ops.OF_A_LAYER if op != ops.CACHE_UPDATE]


def simulate(python, tables, prompt, steps, shards):
    """Milliseconds for prefill, and for the generate steps together."""
    with tempfile.TemporaryDirectory() as folder:
        flags = {
            "synthetic_request_generator_config_num_requests": 1,
            "fixed_request_length_generator_config_prefill_tokens": prompt,
            "fixed_request_length_generator_config_decode_tokens": steps + 1,  # prefill makes the first
            "sarathi_scheduler_config_chunk_size": prompt,
            "replica_config_tensor_parallel_size": shards,
        }
        words = [str(word) for name, value in flags.items() for word in (f"--{name}", value)]
        command = [python, LAUNCHER, Path(tables).resolve(), *words]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        if done.returncode or not (found := list(Path(folder).glob("**/request_metrics.csv"))):
            sys.exit(f"Vidur failed:\n{done.stdout[-2000:]}{done.stderr[-4000:]}")
        (row,) = csv.DictReader(found[0].read_text().splitlines())
    prefill_ms = 1e3 * float(row["prefill_e2e_time"])
    return prefill_ms, 1e3 * float(row["request_e2e_time"]) - prefill_ms


def rounded_up(size, multiple):
    return -(-size // multiple) * multiple


def by_vidurs_rules(config, prediction):
    """Our own interpolation of the tables, with only the ops that Vidur counts, at the sizes to which it rounds."""
    source, shards = resolve(config), prediction.tensor_parallelism
    store, model = Store(Path(config.base_output_directory), prediction.device), source.architecture
    entry = next(each for each in store.entries if str(store.compute / each.name) == prediction.tables)
    tables = store.read(entry, model, shards, "")

    def step_ms(tokens, attention):
        padded = call_of(tables, rounded_up(tokens, 8))
        times = [tables.of(op, attention if op == ops.CORE else padded, 0).ms for op in COUNTED]
        times += (
            [2 * tables.of(ops.ALL_REDUCE, padded, 2 * padded.tokens * model.base_emb_dim).ms] if shards > 1 else []
        )
        return model.base_num_decoder_layers * sum(times)

    prompt, rounded = prediction.prompt_length, rounded_up(prediction.prompt_length, 32)
    generate = (Call(1, 1, rounded_up(n, 32)) for n in range(prompt + 2, prediction.target_length + 2))
    # Its scheduler counts a step's own tokens as cached too.
    return step_ms(prompt, Call(1, rounded, rounded)), sum(step_ms(1, call) for call in generate)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("python")
    parser.add_argument("folder")
    parser.add_argument("overrides", nargs="*")
    arguments = parser.parse_args()
    keys = [f"base_output_directory={arguments.folder}", "profiler=", "prefill_repeats=5", *arguments.overrides]
    if not list(Path(arguments.folder).glob("compute/*")) or not decode_prof.predict("base.yml", keys).tables:
        decode_prof.calibrate("base.yml", keys)
    config, ours = load("base.yml", keys), decode_prof.predict("base.yml", keys)
    steps, phases = config.generate_steps, decode_prof.run("base.yml", keys).profile.phases
    counts = {"prefill": 1, "generate": steps}
    counted = [part for part in ours.layers if part.scope.removeprefix("layer_*/") in (*COUNTED, ops.ALL_REDUCE)]
    python = Path(arguments.python).absolute()
    rows = {
        "Measured": [count * phases[phase].all_steps.median_us / 1e3 for phase, count in counts.items()],
        "predict": [ours.prefill_ms, steps * ours.generate_ms],
        "less what Vidur leaves out": [
            n * sum(p.ms for p in counted if p.phase == phase) for phase, n in counts.items()
        ],
        "at Vidur's rounded sizes": by_vidurs_rules(config, ours),
        "Vidur": simulate(python, ours.tables, ours.prompt_length, steps, ours.tensor_parallelism),
    }
    print(f"{ours.model}: one request of {ours.prompt_length} tokens and {steps} steps, in ms")
    print(f"{'':28}{'prefill':>10}{'generate':>10}{'request':>10}")
    for name, times_ms in rows.items():
        print(f"{name:28}" + "".join(f"{time_ms:10.1f}" for time_ms in (*times_ms, sum(times_ms))))
    *_, expected, simulated = rows.values()
    if any(abs(theirs / mine - 1) > TOLERANCE for mine, theirs in zip(expected, simulated, strict=True)):
        sys.exit(f"The last two rows differ by more than {TOLERANCE:.0%}.")


if __name__ == "__main__":
    main()
