"""Our tokens against those of Transformers, which sees each prompt alone and unpadded."""

import pytest
import tokenizers

import decode_prof
from decode_prof.model.hub import Repository

GPT2 = "openai-community/gpt2"
PROMPTS = ["Hello", "The café's 3 cats — all grey — were", "def f(x):\n    return", " "]


def greedy(model, ids, count):
    import torch

    tokens = list(ids)
    with torch.inference_mode():
        for _ in range(count):
            tokens.append(int(model(torch.tensor([tokens])).logits[0, -1].argmax()))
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


def saved_checkpoint(transformers, config, folder, **options):
    """A random model, with a tokenizer that reads each number as that token."""
    import torch

    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    for parameter in model.parameters():  # the default biases and norms are all 0 or 1, which would hide a mix-up
        parameter.data += 0.3 * torch.randn_like(parameter)
    model.save_pretrained(folder, **options)
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({str(i): i for i in range(config.vocab_size)}, "0"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.save(str(folder / "tokenizer.json"))
    return model


def test_llama_in_odd_shapes_and_several_files(transformers, tmp_path):
    config = transformers.LlamaConfig(
        vocab_size=101, hidden_size=36, intermediate_size=50, num_hidden_layers=2, num_attention_heads=6,
        num_key_value_heads=2, head_dim=10, eos_token_id=None,
    )  # fmt: skip
    model = saved_checkpoint(transformers, config, tmp_path / "model", max_shard_size="20KB")
    run = decode(tmp_path / "model", ["5 6 7 8 9", "100"], 6, tmp_path)
    assert run.tokens == [greedy(model, [5, 6, 7, 8, 9], 10), greedy(model, [100], 10)]
