"""The formulas against the model that they describe."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jax.sharding import AbstractMesh

from decode_prof.config import sizes
from decode_prof.config.load import load
from decode_prof.model import shapes
from decode_prof.model.decoder import Decoder
from decode_prof.model.source import resolve
from decode_prof.model.spec import Spec
from decode_prof.timings import footprint, grid
from decode_prof.timings.footprint import Footprint
from decode_prof.timings.ops import Call
from tests.support import table

PRESETS = ["gpt2-124m", "llama3.2-1b", "qwen2.5-0.5b", "qwen3-30b-a3b", "gemma2-2b", "gemma3-1b", "mixtral-8x7b"]


def spec_of(platform="tpu", kernel="flash", **keys):
    config = sizes.resolved(load("base.yml", keys), 64, platform == "cpu")
    return Spec.of(config, resolve(config).architecture, platform, kernel)


@settings(max_examples=40)
@given(
    st.fixed_dictionaries(
        {
            "model_name": st.sampled_from(PRESETS),
            "base_num_decoder_layers": st.integers(1, 3),
            "ici_tensor_parallelism": st.sampled_from([1, 2, 5, 16]),
            "weight_dtype": st.sampled_from(["float32", "bfloat16"]),
            "quantization": st.sampled_from(["", "int8"]),
            "quantize_kvcache": st.booleans(),
            "scan_layers": st.booleans(),
        }
    ),
    st.sampled_from([("cpu", "dot_product"), ("tpu", "flash")]),
)
def test_weights_and_cache_are_those_of_the_real_model_to_the_byte(keys, device):
    spec = spec_of(*device, **keys)
    decoder, mesh = Decoder(spec), AbstractMesh((1, spec.shards), ("data", "tensor"))
    assert Footprint(spec).weight_bytes() == shapes.bytes_per_device(shapes.of_weights(decoder, mesh))
    assert Footprint(spec).cache_bytes(3, 200) == shapes.bytes_per_device(shapes.of_cache(decoder, mesh, 3, 200))


def test_needs_are_those_counted_from_the_hlo_of_a_real_run(default_run):
    config = load(default_run[0] / "config.yml")
    model = Footprint(Spec.of(config, resolve(config).architecture, "cpu"))
    for phase, call in (("prefill", footprint.prefill_calls(config)[0]), ("generate", Call(1, 1, 66))):
        roots = [row for row in table(default_run[0] / "layers.csv") if (row["phase"], row["depth"]) == (phase, "0")]
        counted = [sum(int(row[column] or 0) for row in roots) for column in ("flops", "needed_bytes")]
        assert model.total(call) == pytest.approx(counted, rel=0.03)


def test_the_grid_ends_where_the_memory_does():
    whole = spec_of(model_name="llama3.1-8b")
    short, model = grid.shortened(whole, 0), Footprint(whole)
    assert short.model.base_num_decoder_layers == 4
    for memory in (24e9, 80e9):
        calls = grid.calls(whole, short, memory)
        fullest = max(model.weight_bytes() + model.cache_bytes(call.batch, call.context) for call in calls)
        assert 0.9 * memory < fullest <= memory and len(calls) < 110


def test_a_model_that_does_not_fit_still_gets_a_grid_and_a_small_one_stays_whole():
    whole = spec_of(model_name="llama3.1-70b")
    assert {call.phase for call in grid.calls(whole, grid.shortened(whole, 0), 32e9)} == {"prefill", "generate"}
    small = spec_of(base_num_decoder_layers=6)
    assert grid.shortened(small, 0) == small
    gpt2 = spec_of("cpu", model_name="gpt2-124m")
    assert Footprint(grid.shortened(gpt2, 96 << 20)).weight_bytes() > 4 * (96 << 20)
