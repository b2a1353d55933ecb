"""Other ways to run one random model, against the plain way."""

import subprocess
import sys

import numpy as np
import pytest

import decode_prof
from tests.model.logits import our_logits
from tests.support import SMALL, by

MODEL = {key: value for key, value in SMALL.items() if not key.startswith("max_")} | {"base_num_decoder_layers": 2}
SEQUENCE = [3, 1, 4, 1, 5, 9, 2, 6]


@pytest.fixture(scope="module")
def plain():
    return our_logits(MODEL, [SEQUENCE], prefill=5)[0]


@pytest.mark.parametrize(
    ("keys", "batch", "tolerance"),
    [
        ({"dtype": "bfloat16"}, 1, 0.15),
        ({"dtype": "float16"}, 2, 0.02),
        ({"weight_dtype": "bfloat16"}, 2, 0.1),
        ({"quantization": "int8", "scan_layers": True}, 1, 0.15),
        ({"quantize_kvcache": True}, 1, 0.1),
    ],
)
def test_narrow_types_stay_close(plain, keys, batch, tolerance):
    assert plain.std() > 0.5
    assert 0 < np.abs(our_logits(MODEL | keys, [SEQUENCE] * batch, prefill=5)[0] - plain).max() < tolerance


@pytest.mark.parametrize("keys", [{"quantization": "int8", "logits_via_embedding": True}, {"num_experts": 3}])
def test_a_mesh_gives_the_same_sampled_tokens_and_shows_its_collectives(tmp_path, keys):
    keys = SMALL | keys | {"base_output_directory": tmp_path, "decode_sampling_strategy": "weighted"}
    alone = decode_prof.run("base.yml", keys | {"per_device_batch_size": 2})
    mesh = {"ici_data_parallelism": 2, "ici_tensor_parallelism": -1, "per_device_batch_size": 0.33}
    sharded = decode_prof.run("base.yml", keys | mesh)
    assert sharded.tokens == alone.tokens
    collectives = [op for op in sharded.profile.ops if (op.phase, op.category) == ("generate", "collective")]
    assert {op.scope for op in collectives} == {"embed", "layer_0/attention/output", "layer_0/mlp/down", "lm_head"}
    assert {op.count for op in collectives} == {6 * 5}
    assert sharded.profile.workload.weight_bytes < alone.profile.workload.weight_bytes / 2


@pytest.mark.parametrize("batch", [1, 3])
def test_a_mixture_runs_only_the_experts_that_were_chosen(tmp_path, batch):
    """Rows with one prompt choose alike, so however many there are, a step passes over 2 of the 16 experts."""
    keys = {"num_experts": 16, "num_experts_per_tok": 2, "prompt": "same", "per_device_batch_size": batch}
    run = decode_prof.run("base.yml", SMALL | keys | {"base_output_directory": tmp_path})
    products = [
        op for op in run.profile.ops if (op.phase, op.category, op.scope) == ("generate", "matmul", "layer_0/mlp/up")
    ]
    assert {op.count for op in products} == {2 * 5}
    assert "layer_0/mlp/router" in by(run.profile.layers, "scope", "generate")


def test_a_long_prefill_of_a_mixture_equals_its_single_steps():
    """In prefill each expert has several tiles of tokens."""
    keys, sequence = MODEL | {"num_experts": 3, "num_experts_per_tok": 2}, list(range(151))
    whole, stepped = (our_logits(keys, [sequence], prefill)[0, -1] for prefill in (150, 1))
    np.testing.assert_allclose(whole, stepped, atol=1e-4)


@pytest.mark.slow
def test_a_warm_compile_cache_brings_back_no_old_names(tmp_path):
    keys = SMALL | {"base_output_directory": str(tmp_path), "jax_cache_dir": str(tmp_path / "cache")}
    script = f"from decode_prof import run; print(*[r.scope for r in run('base.yml', {keys!r}).profile.layers])"
    rename = "scope = jax.named_scope; jax.named_scope = lambda name: scope(name.replace('sample', 'pick'))"
    first, files, second = run_script(script), cached(tmp_path), run_script(script)
    assert files == cached(tmp_path) > 0
    assert set(first) == set(second) >= {"sample", "layer_0/mlp/up"}
    assert {"pick", "sample"} & set(run_script(f"import jax; {rename}; {script}")) == {"pick"}


def cached(folder):
    return len(list(folder.glob("cache/*")))


def run_script(script):
    return subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, text=True).stdout.split()
