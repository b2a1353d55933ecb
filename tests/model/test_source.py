import json

import numpy as np
import pytest
from safetensors.numpy import save_file

from decode_prof import InputError
from decode_prof.config.load import load
from decode_prof.model.checkpoint import Checkpoint
from decode_prof.model.decoder import Decoder
from decode_prof.model.hub import PRESETS, Repository
from decode_prof.model.shapes import parameters
from decode_prof.model.source import resolve
from decode_prof.model.spec import Spec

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
    def check(shapes):
        Checkpoint(Repository.named(str(tmp_path)), source(tmp_path, GPT2).architecture).check(shapes)

    with pytest.raises(InputError, match="safetensors"):
        check({})
    file = tmp_path / "model.safetensors"
    save_file({"wte.weight": np.zeros((5, 8), np.float32)}, file)
    check({"embed/kernel": (5, 8)})
    with pytest.raises(InputError, match=r"wte.weight .* \(5, 8\).* \(6, 8\)"):
        check({"embed/kernel": (6, 8)})
    with pytest.raises(InputError, match=r"no tensor ln_f\.weight"):
        check({"final_norm/gain": (8,)})
    with pytest.raises(InputError, match=r"wte\.weight, for which .* no place"):
        check({})
    save_file({"wte.weight": np.zeros((5, 8), np.float32), "lm_head.weight": np.ones((5, 8), np.float32)}, file)
    with pytest.raises(InputError, match="a head of its own"):
        check({"embed/kernel": (5, 8)})
    file.write_bytes(file.read_bytes()[:-4])
    with pytest.raises(InputError, match="not a whole safetensors file"):
        check({})
    save_file({"h.0.mlp.c_fc.qweight": np.zeros((5, 8), np.int32)}, file)
    with pytest.raises(InputError, match=r"qweight .* quantized"):
        check({})


LLAMA = {"model_type": "llama", "num_hidden_layers": 1, "hidden_size": 8, "intermediate_size": 8, "vocab_size": 9}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rope_scaling": {"type": "yarn", "factor": 4}}, "yarn"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({"quantization_config": {"quant_method": "fp8"}}, "fp8"),
        ({"architectures": ["LlamaForSequenceClassification"]}, "does not generate"),
        ({"model_type": "qwen3_moe", "mlp_only_layers": [0]}, "mlp_only_layers"),
        ({"model_type": "gemma2", "layer_types": ["chunked_attention"]}, "chunked_attention"),
    ],
)
def test_features_that_we_lack_are_refused(tmp_path, change, message):
    with pytest.raises(InputError, match=message):
        source(tmp_path, LLAMA | {"num_attention_heads": 2} | change)


# In billions, as their makers publish them. Gemma 3's leave out the vision tower.
SIZES = {
    "gpt2-124m": 0.124, "gpt2-1.5b": 1.56, "llama-tiny": 0.021, "llama2-7b": 6.74, "llama2-13b": 13.0,
    "llama2-70b": 69.0, "llama3-8b": 8.03, "llama3-70b": 70.6, "llama3.1-8b": 8.03, "llama3.1-70b": 70.6,
    "llama3.2-1b": 1.24, "llama3.2-3b": 3.21, "mistral-7b": 7.24, "mixtral-8x7b": 46.7, "qwen2.5-0.5b": 0.494,
    "qwen2.5-1.5b": 1.54, "qwen2.5-7b": 7.62, "qwen2.5-14b": 14.8, "qwen3-0.6b": 0.596, "qwen3-4b": 4.02,
    "qwen3-8b": 8.19, "qwen3-32b": 32.8, "qwen3-30b-a3b": 30.5, "gemma2-2b": 2.61, "gemma2-9b": 9.24,
    "gemma2-27b": 27.2, "gemma3-1b": 1.0, "gemma3-4b": 3.88, "gemma3-12b": 11.77, "gemma3-27b": 27.0,
}  # fmt: skip


@pytest.mark.parametrize("name", [path.stem for path in PRESETS.glob("*.yml")])
def test_a_preset_has_its_published_size(name):
    decoder = Decoder(Spec(resolve(load("base.yml", {"model_name": name})).architecture, "bfloat16", "bfloat16", "tpu"))
    assert parameters(decoder) / 1e9 == pytest.approx(SIZES[name], rel=0.005)


MAXTEXT_FILE = """
base_emb_dim: 2304
base_num_query_heads: 8
base_num_kv_heads: 4
base_mlp_dim: 9216
base_num_decoder_layers: 13
head_dim: 256
mlp_activations: ["gelu","linear"]
vocab_size: 256_128
decoder_block: "gemma2"
normalization_layer_epsilon: 1.e-06
logits_via_embedding: True
enable_dropout: False
logical_axis_rules: [['norm', 'fsdp']]
"""


@pytest.mark.parametrize("as_config", [True, False])
def test_a_model_file_in_maxtexts_form(tmp_path, caplog, as_config):
    (path := tmp_path / "mine.yml").write_text(MAXTEXT_FILE)
    found = resolve(load(path) if as_config else load("base.yml", {"model_name": path}))
    model = found.architecture
    assert (model.base_num_decoder_layers, model.vocab_size, model.use_post_attn_norm) == (26, 256128, True)
    assert found.label == ("custom-gemma2" if as_config else "mine")
    assert caplog.text.count("no effect here: enable_dropout, logical_axis_rules") == 1
