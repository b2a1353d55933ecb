import pytest

from decode_prof.config.load import load
from decode_prof.engine import prompts
from decode_prof.model.source import ModelSource


def test_rows_take_the_prompts_in_turn_padded_on_the_left():
    batch = prompts.pad([[1, 2], [3]], 3, load("base.yml", {"max_prefill_predict_length": 3}), 10)
    assert (batch.tokens.tolist(), batch.lengths.tolist()) == ([[0, 1, 2], [0, 0, 3], [0, 1, 2]], [2, 1, 2])


def test_random_prompts_differ_in_each_row():
    assert len({tuple(row) for row in prompts.pad([], 8, load("base.yml"), 1000).tokens.tolist()}) == 8


@pytest.mark.parametrize(("tokens", "text"), [([104, 105, 0, 33], "hi"), ([104, 105], "hi")])
def test_an_end_token_ends_the_text(tokens, text):
    assert prompts.Tokenizer(ModelSource("m", "m", None, {}, end_tokens=frozenset({0}))).decode(tokens) == text
