"""From prompts to a padded batch of tokens, and from generated tokens back to text."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from decode_prof.config.schema import Config
from decode_prof.errors import InputError
from decode_prof.model.source import ModelSource


@dataclass(frozen=True)
class Prompts:
    tokens: np.ndarray  # [batch, max_prefill_predict_length], padded on the left
    lengths: np.ndarray  # [batch]


class Tokenizer:
    """The checkpoint's tokenizer, or UTF-8 bytes where the weights are random."""

    def __init__(self, source: ModelSource) -> None:
        self._end_tokens = source.end_tokens
        self._trained = None
        if source.checkpoint:
            import tokenizers

            path = source.checkpoint.require(
                "tokenizer.json", "Save its tokenizer beside it, or set random_weights=true."
            )
            try:
                self._trained = tokenizers.Tokenizer.from_file(str(path))
            except Exception as error:  # the library raises nothing narrower
                raise InputError(f"cannot read {path}: {error}.") from error
            self._trained.no_truncation()
            self._trained.no_padding()

    def encode(self, text: str) -> list[int]:
        try:
            utf8 = text.encode()
        except UnicodeEncodeError as error:
            raise InputError(
                "prompt is not valid UTF-8. Check the terminal's encoding, or put it in the file."
            ) from error
        return list(self._trained.encode(text).ids if self._trained else utf8)

    def decode(self, tokens: Sequence[int]) -> str:
        """The text up to the first end token."""
        kept = list(itertools.takewhile(lambda token: token not in self._end_tokens, tokens))
        if self._trained:
            return str(self._trained.decode(kept))
        return bytes(token % 256 for token in kept).decode(errors="replace")


def encode_prompts(config: Config, source: ModelSource, tokenizer: Tokenizer) -> list[list[int]]:
    """The tokens of each prompt, each checked to fit."""
    rows = [tokenizer.encode(text) for text in config.prompts]
    for number, row in enumerate(rows, 1):
        name = "prompt" if len(rows) == 1 else f"prompt {number}"
        if not row:
            raise InputError(f"{name} has no tokens. Give it some text.")
        if len(row) > config.max_prefill_predict_length:
            raise InputError(
                f"{name} has {len(row)} tokens, but max_prefill_predict_length is "
                f"{config.max_prefill_predict_length}. Raise it, and max_target_length with it."
            )
        if max(row) >= source.architecture.vocab_size:
            raise InputError(f"{name} has the token {max(row)}, but vocab_size is {source.architecture.vocab_size}.")
    return rows


def pad(rows: list[list[int]], batch: int, config: Config, vocab_size: int) -> Prompts:
    """The rows in turn, until the batch is full; random tokens if there are none."""
    shape = (batch, config.max_prefill_predict_length)
    if not rows:
        tokens = np.random.default_rng(config.init_weights_seed).integers(vocab_size, size=shape, dtype=np.int32)
        return Prompts(tokens, np.full(batch, shape[1], np.int32))
    tokens, lengths = np.zeros(shape, np.int32), np.zeros(batch, np.int32)
    for index, row in zip(range(batch), itertools.cycle(rows)):
        tokens[index, -len(row) :], lengths[index] = row, len(row)
    return Prompts(tokens, lengths)
