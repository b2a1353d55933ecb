"""The account of real runs: planted costs in foreign models, and closed formulas for our own."""

import json
import re
import subprocess
import sys

import jax
import pytest
from flax import nnx

import decode_prof
from decode_prof.commands import analyze
from decode_prof.trace.form import Gap
from tests import foreign
from tests.support import ROOT, SMALL, by, check_ids, record, table

PLAIN = [("plain", naming) for naming in ("numbered", "shared", "flat", "none")]


@pytest.mark.parametrize("scan", [False, True])
@pytest.mark.parametrize(("model", "naming"), [*PLAIN, ("linen", ""), ("nnx", "")])
def test_a_planted_cost_lands_on_its_layer(tmp_path, model, naming, scan):
    step, weights = foreign.MODELS[model](scan, naming)
    apart = {"xla_disable_hlo_passes": "small-while-loop-hoisting"}  # or newer XLA makes a small loop one kernel
    step, batch = (
        jax.jit(step, compiler_options=apart),
        8 if (len(model) + len(naming) + scan) % 2 else 1,
    )
    x = foreign.matrix(batch, foreign.WIDTH)
    profile = decode_prof.analyze(record(tmp_path, lambda: step(weights, x), steps=9))
    layers = [row for row in profile.layers if re.fullmatch(r"(\w+/)?\w*(layer|block)s?_\d", row.scope, re.IGNORECASE)]
    assert [int(row.scope[-1]) for row in layers] == list(range(foreign.LAYERS))
    products = [4 + (foreign.REPEATS if index == foreign.PLANTED else 1) for index in range(foreign.LAYERS)]
    assert [row.flops for row in layers] == pytest.approx(
        [2 * batch * n * foreign.WIDTH**2 for n in products], rel=0.03
    )
    assert max(layers, key=lambda row: row.calls) is layers[foreign.PLANTED]
    # By each layer's quickest step, which a pause of the machine cannot reach.
    breakdown = profile.breakdowns["generate"]
    masks = [[f"{'/'.join(leaf.scope)}/".startswith(f"{row.scope}/") for leaf in breakdown.leaves] for row in layers]
    times = [min(breakdown.of_step(step)[0][mask].sum() for step in range(9)) for mask in masks]
    assert times.index(max(times)) == foreign.PLANTED


@pytest.mark.slow
def test_a_sample_of_the_coverage_matrix():
    done = subprocess.run(
        [sys.executable, ROOT / "tools/coverage_matrix.py", "--sample", "4"], capture_output=True, text=True
    )
    assert (done.returncode, done.stdout.count("ok ")) == (0, 4), done.stdout + done.stderr


@pytest.mark.parametrize(
    "keys",
    [
        {"dtype": "bfloat16", "scan_layers": True},
        {"quantization": "int8", "per_device_batch_size": 2, "ici_tensor_parallelism": 2},
        {"num_experts": 8, "num_experts_per_tok": 2},
    ],
)
def test_costs_agree_with_closed_formulas(tmp_path, keys):
    layers, width, hidden, vocab, prompt, slots = 2, 512, 1536, 8192, 16, 32
    sizes = {"base_num_decoder_layers": layers, "max_prefill_predict_length": prompt, "max_target_length": slots}
    profile = decode_prof.run("base.yml", sizes | keys | {"base_output_directory": tmp_path}).profile
    shards, size = keys.get("ici_tensor_parallelism", 1), 2 if "dtype" in keys else 4
    batch, head = keys.get("per_device_batch_size", 1) * shards, width * vocab
    layer = width * (2 * width + width) + 3 * width * hidden * keys.get("num_experts_per_tok", 1)
    cache = batch * (prompt + 3) * width * 4  # the mean traced step's; a CPU holds it in 32 bits
    rows, generate = by(profile.layers, "scope", "generate"), profile.phases["generate"]
    flops, needed = batch * (2 * layer + 4 * width * slots), layer * (1 if "quantization" in keys else size) + cache
    assert (rows["layer_1"].flops, rows["layer_1"].needed_bytes) == pytest.approx(
        (flops / shards, needed / shards), rel=0.03
    )
    assert generate.flops == pytest.approx((layers * flops + 2 * batch * head) / shards, rel=0.03)
    assert generate.needed_bytes == pytest.approx((layers * needed + head * size) / shards, rel=0.03)
    if "num_experts" not in keys:  # a mixture pads each expert's tokens
        prefill = batch * (layers * prompt * (2 * layer + 4 * width * prompt) + 2 * head)
        assert profile.phases["prefill"].flops == pytest.approx(prefill / shards, rel=0.03)


def test_the_default_run_has_its_headline_and_floors(default_run):
    folder, screen = default_run
    summary, run = (json.loads((folder / name).read_text()) for name in ("summary.json", "run.json"))
    generate, peaks = summary["phases"]["generate"], run["devices"][0]["peaks"]
    read = summary["headline"]["weight_bytes"] - 8192 * 512 * 4  # all but the embedding
    assert generate["bytes"] == pytest.approx(read, rel=0.03)
    assert generate["floor_us"] == pytest.approx(read / peaks["bandwidth_gb_per_s"] / 1e3, rel=0.03)
    assert summary["headline"]["time_to_first_token_us"] == pytest.approx(run["steps"][0]["wall_ns"] / 1e3, rel=0.05)
    assert {row["bound"] for row in table(folder / "layers.csv") if row["scope"] == "layer_0"} == {"memory", "compute"}
    assert "Floor: " in screen


def test_a_short_prompt_is_reported_as_padding(tmp_path):
    keys = SMALL | {"prompt": "Hi", "max_prefill_predict_length": 256, "max_target_length": 260}
    profile = decode_prof.run("base.yml", keys | {"base_output_directory": tmp_path}).profile
    assert "99% of the tokens" in by(profile.findings, "id", "prefill")["padding_waste"].evidence


def test_hidden_ops_bring_a_second_capture(tmp_path, monkeypatch):
    """A CPU has no command buffers, so the reader is made to report them in the first capture."""
    read = analyze.read

    def hiding(file, name, *arguments, **options):
        trace = read(file, name, *arguments, **options)
        trace.gaps.extend([Gap("hidden_ops", "hidden")] * ("command_buffers_off" not in name))
        return trace

    monkeypatch.setattr(analyze, "read", hiding)
    run = decode_prof.run("base.yml", SMALL | {"base_output_directory": tmp_path, "profiler_steps": 2})
    first, second = run.profile, run.without_command_buffers
    assert (first.headline.time_per_token.steps, second.headline.time_per_token.steps) == (8, 2)
    assert "second_capture" in check_ids(first) & check_ids(second)
    assert decode_prof.analyze(run.folder / "command_buffers_off").layers == second.layers
    assert json.loads((run.folder / "command_buffers_off/run.json").read_text())["tokens"][0] == run.tokens[0][:3]
    assert json.loads((run.folder / "summary.json").read_text())["headline"]["time_per_token"]["steps"] == 8


@pytest.mark.parametrize("annotated", [False, True])
def test_a_wider_layer_under_nnx_jit_which_hides_the_paths_of_weights(tmp_path, annotated):
    model, width, x = foreign.NnxModel(False), foreign.WIDTH, foreign.matrix(8, foreign.WIDTH)
    wide = model.blocks[1]
    wide.up, wide.down = (nnx.Linear(*sizes, rngs=nnx.Rngs(0)) for sizes in ((width, 9 * width), (9 * width, width)))

    @nnx.jit
    def step(model, x):
        for block in model.blocks:
            x = block(x, 0)
        return model.head(x)

    model = decode_prof.annotate(model) if annotated else model
    profile = decode_prof.analyze(record(tmp_path, lambda: step(model, x)))
    layers = [row for row in profile.layers if re.fullmatch(r"\w+_\d", row.scope)]
    flops = {row.scope[-1]: row.flops / (16 * width**2) for row in layers}
    assert flops == pytest.approx({"0": 5, "1": 19, "2": 5, "3": 5}, rel=0.03)
    assert {op.attributed_by for op in profile.ops if op.shape == f"f32[{width},{9 * width}]"} <= {"neighbour", "order"}
