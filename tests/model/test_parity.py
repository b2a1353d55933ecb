"""Our tokens against those of Transformers, which sees each prompt alone and unpadded."""

import copy
import json

import msgspec
import numpy as np
import pytest
import tokenizers
from scipy.special import log_softmax

import decode_prof
from decode_prof.config.load import load
from decode_prof.model.hub import Repository
from decode_prof.model.source import resolve
from tests.model.logits import our_logits

GPT2 = "openai-community/gpt2"
PROMPTS = ["Hello", "The café's 3 cats — all grey — were", "def f(x):\n    return", " "]
PROSE = (
    "The train left the station a few minutes after nine, and by noon we had crossed the river and were climbing into "
    "the hills. Nobody in our carriage spoke. An old man by the window was reading a newspaper from the week before, "
    "and a woman with two children had fallen asleep against her suitcase. When the conductor came to check our "
    "tickets, he told us that the line ahead was closed because of snow, and that we would have to spend the night in "
    "the next town."
)
pytestmark = pytest.mark.slow


def torch_logits(model, ids):
    import torch

    with torch.inference_mode():
        return model(torch.tensor([ids])).logits[0].numpy()


def greedy(model, ids, count):
    tokens = list(ids)
    for _ in range(count):
        tokens.append(int(torch_logits(model, tokens)[-1].argmax()))
    return tokens[len(ids) :]


def decode(model_name, prompts, length, out, **keys):
    lengths = {"max_prefill_predict_length": length, "max_target_length": length + 9}
    keys |= {"model_name": str(model_name), "prompt": prompts, "profiler": "", "base_output_directory": out}
    return decode_prof.run("base.yml", keys | lengths)


@pytest.fixture(scope="module")
def gpt2(transformers):
    try:
        Repository.named(GPT2).require("model.safetensors")
    except decode_prof.InputError as error:
        pytest.skip(f"GPT-2 cannot be downloaded: {error}")
    return transformers.AutoModelForCausalLM.from_pretrained(GPT2).eval(), transformers.AutoTokenizer.from_pretrained(
        GPT2
    )


def test_gpt2_rows_of_a_padded_batch(gpt2, tmp_path):
    model, tokenizer = gpt2
    run = decode(GPT2, PROMPTS, 16, tmp_path)
    assert run.tokens == [greedy(model, tokenizer.encode(prompt), 10) for prompt in PROMPTS]
    assert run.text[0] == tokenizer.decode(run.tokens[0])


def test_gpt2_prompt_that_fills_the_prefill(gpt2, tmp_path):
    model, tokenizer = gpt2
    ids = tokenizer.encode(PROMPTS[1])
    assert decode(GPT2, PROMPTS[1], len(ids), tmp_path).tokens == [greedy(model, ids, 10)]


def test_the_error_of_int8_on_gpt2(gpt2):
    """The figures in docs/models.md, which this prints under `pytest -s`."""
    model, tokenizer = gpt2
    ids = tokenizer.encode(PROSE)
    reference = torch_logits(model, ids)[:-1]
    for keys, most in (({"quantization": "int8"}, 0.003), ({"quantize_kvcache": True}, 0.0005)):
        logits = our_logits({"model_name": GPT2, "per_device_batch_size": 1} | keys, [ids], prefill=1)[0][
            : len(reference)
        ]
        theirs, ours = log_softmax(reference, axis=-1), log_softmax(logits, axis=-1)
        divergence = (np.exp(theirs) * (theirs - ours)).sum(-1).mean()
        perplexities = [np.exp(-each[np.arange(len(each)), ids[1:]].mean()) for each in (theirs, ours)]
        print(keys, len(reference), divergence, (reference.argmax(-1) == logits.argmax(-1)).mean(), perplexities)
        assert 0 < divergence < most


ODD = {"vocab_size": 101, "hidden_size": 36, "intermediate_size": 50, "num_hidden_layers": 3, "eos_token_id": None}
ODD |= {"num_attention_heads": 6, "num_key_value_heads": 2, "pad_token_id": None, "bos_token_id": None}
LLAMA3 = {"rope_type": "llama3", "rope_theta": 100.0, "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
LLAMA3["original_max_position_embeddings"] = 24
GEMMA = {"head_dim": 10, "sliding_window": 4, "query_pre_attn_scalar": 7}
GEMMA3_ROPE = {
    "sliding_attention": {"rope_type": "default", "rope_theta": 50.0},
    "full_attention": {"rope_type": "linear", "factor": 4.0, "rope_theta": 900.0},
}
LOCAL, GLOBAL = "sliding_attention", "full_attention"
FAMILIES = {
    "gpt2": {
        "vocab_size": 101,
        "n_embd": 30,
        "n_head": 5,
        "n_layer": 2,
        "n_inner": 41,
        "bos_token_id": 0,
        "eos_token_id": 0,
    },
    "llama": ODD | {"head_dim": 10, "rope_parameters": LLAMA3, "attention_bias": True, "mlp_bias": True},
    "mistral": ODD | {"sliding_window": 5},
    "qwen2": ODD
    | {"use_sliding_window": True, "sliding_window": 4, "max_window_layers": 2, "tie_word_embeddings": True},
    "qwen3": ODD | {"head_dim": 14},
    "gemma2": ODD | GEMMA | {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 5.0},
    "gemma3_text": ODD | GEMMA | {"rope_parameters": GEMMA3_ROPE, "layer_types": [LOCAL, GLOBAL, LOCAL]},
    "mixtral": ODD | {"num_local_experts": 5, "num_experts_per_tok": 2},
    "qwen3_moe": ODD | {"num_experts": 7, "num_experts_per_tok": 3, "moe_intermediate_size": 19},
}


def saved_checkpoint(transformers, family, folder):
    """A random model in several files, with a tokenizer that reads each number as that token."""
    import torch

    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **copy.deepcopy(FAMILIES[family]))
    model = transformers.AutoModelForCausalLM.from_config(
        config, attn_implementation="eager", experts_implementation="eager"
    ).eval()
    for parameter in model.parameters():  # the default biases and norms are all 0 or 1, which would hide a mix-up
        parameter.data += 0.3 * torch.randn_like(parameter)
    model.save_pretrained(folder, max_shard_size="40KB")
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({str(i): i for i in range(config.vocab_size)}, "0"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.save(str(folder / "tokenizer.json"))
    return model


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_plain_and_every_other_way_at_once(transformers, tmp_path, family):
    """Four shards divide none of the heads, the MLP or the vocabulary."""
    model = saved_checkpoint(transformers, family, tmp_path / "model")
    rows = [[5, 6, 7, 8, 9, 3, 2], [100, 4]]
    expected = [greedy(model, row, 10) for row in rows]
    sequences = [row + tokens for row, tokens in zip(rows, expected, strict=True)]
    logits = our_logits({"model_name": tmp_path / "model"}, sequences, prefill=7)
    for row, sequence, ours in zip(rows, sequences, logits, strict=True):
        np.testing.assert_allclose(ours, torch_logits(model, sequence)[len(row) - 1 :], atol=2e-4)
    keys = {"scan_layers": True, "ici_tensor_parallelism": 4, "use_chunked_prefill": True, "prefill_chunk_size": 4}
    assert decode(tmp_path / "model", [" ".join(map(str, row)) for row in rows], 8, tmp_path, **keys).tokens == expected


def test_an_older_multimodal_gemma3_config_means_the_same(transformers, tmp_path):
    text = {
        "hidden_size": 16,
        "intermediate_size": 8,
        "num_hidden_layers": 7,
        "sliding_window": 9,
        "model_type": "gemma3_text",
    }
    text["rope_scaling"] = {"rope_type": "linear", "factor": 8.0}
    transformers.Gemma3TextConfig(**copy.deepcopy(text)).save_pretrained(tmp_path / "new")
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "gemma3", "text_config": text}))
    old, new = (resolve(load("base.yml", {"model_name": path})).architecture for path in (tmp_path, tmp_path / "new"))
    assert new == msgspec.structs.replace(old, sliding_window_pattern=(*old.sliding_window_pattern, "local"))
