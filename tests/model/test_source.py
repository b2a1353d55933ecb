import json

import numpy as np
import pytest
from safetensors.numpy import save_file

from decode_prof import InputError
from decode_prof.config.load import load
from decode_prof.model.checkpoint import Checkpoint
from decode_prof.model.hub import Repository
from decode_prof.model.source import resolve

GPT2 = {"model_type": "gpt2", "n_layer": 1, "n_embd": 8, "n_head": 2, "vocab_size": 300, "n_positions": 200}


def source(folder, config, *overrides):
    (folder / "config.json").write_text(json.dumps(config))
    return resolve(load("base.yml", [f"model_name={folder}", *overrides]))


def test_the_config_beats_the_preset():
    found = resolve(load("base.yml", ["base_num_decoder_layers=2", "base_emb_dim=512"]))
    assert (found.architecture.base_num_decoder_layers, found.architecture.vocab_size) == (2, 8192)
    assert found.changed == {"base_num_decoder_layers": 2}


def test_random_weights_need_only_the_config(tmp_path):
    found = source(tmp_path, GPT2, "random_weights=true", "base_num_decoder_layers=3")
    assert (found.checkpoint, found.architecture.base_mlp_dim, found.architecture.base_num_decoder_layers) == (
        None,
        32,
        3,
    )


@pytest.mark.parametrize(
    ("change", "overrides", "message"),
    [
        ({"model_type": "t5"}, [], "model_type 't5'"),
        ({"scale_attn_by_inverse_layer_idx": True}, [], "scale_attn_by_inverse_layer_idx"),
        ({"activation_function": "mish"}, [], "mish"),
        ({"quantization_config": {"quant_method": "gptq"}}, [], "gptq"),
        ({}, ["max_target_length=201"], "200 positions"),
        ({}, ["base_num_decoder_layers=2"], "differs from the checkpoint"),
        ({}, ["random_weights=true", "base_num_query_heads=3"], "multiple of"),
    ],
)
def test_refusals(tmp_path, change, overrides, message):
    with pytest.raises(InputError, match=message):
        source(tmp_path, GPT2 | change, *overrides)


def test_missing_misshapen_and_cut_weights(tmp_path):
    def checkpoint():
        return Checkpoint(Repository.named(str(tmp_path)), "gpt2")

    with pytest.raises(InputError, match="safetensors"):
        checkpoint()
    file = tmp_path / "model.safetensors"
    save_file({"wte.weight": np.zeros((5, 8), np.float32)}, file)
    with pytest.raises(InputError, match=r"wte.weight .* \(5, 8\).* \(6, 8\)"):
        checkpoint().check("embed/tokens", (6, 8))
    with pytest.raises(InputError, match=r"no tensor ln_f\.weight"):
        checkpoint().check("final_norm/scale", (8,))
    file.write_bytes(file.read_bytes()[:-4])
    with pytest.raises(InputError, match="not a whole safetensors file"):
        checkpoint()
