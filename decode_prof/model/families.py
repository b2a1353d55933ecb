"""What sets one family of decoders apart from another, as data."""

from dataclasses import dataclass

from decode_prof.config.schema import Block


@dataclass(frozen=True)
class Family:
    layer_norm: bool = False  # centred and with a bias; otherwise RMS norm
    learned_positions: bool = False  # otherwise RoPE
    biases: bool = False


FAMILIES: dict[Block, Family] = {
    "llama2": Family(),
    "gpt2": Family(layer_norm=True, learned_positions=True, biases=True),
}
