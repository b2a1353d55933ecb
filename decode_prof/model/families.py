"""What sets one family of decoders apart from another, as data."""

from dataclasses import dataclass, field

from decode_prof.config.schema import Block


@dataclass(frozen=True)
class Family:
    layer_norm: bool = False  # centred and with a bias; otherwise RMS norm
    learned_positions: bool = False  # otherwise RoPE
    gain_offset: int = 0  # a norm multiplies by this plus its weights
    scaled_embedding: bool = False  # by the square root of its width
    output_bias: bool = True  # whether attention_bias covers the output projection too
    usual: dict[str, object] = field(default_factory=dict)  # model keys that a preset need not give


_POST_NORMS = {"use_post_attn_norm": True, "use_post_ffw_norm": True}
_GEMMA3 = {
    "use_qk_norm": True,
    "local_rope_max_timescale": 10000,
    "sliding_window_pattern": ("local",) * 5 + ("global",),
}

FAMILIES: dict[Block, Family] = {
    "gpt2": Family(layer_norm=True, learned_positions=True, usual={"attention_bias": True, "mlp_bias": True}),
    "llama2": Family(),
    "mistral": Family(),
    "mixtral": Family(),
    "qwen2": Family(output_bias=False, usual={"attention_bias": True}),
    "qwen3": Family(usual={"use_qk_norm": True}),
    "qwen3_moe": Family(usual={"use_qk_norm": True}),
    "gemma2": Family(
        gain_offset=1, scaled_embedding=True, usual={**_POST_NORMS, "sliding_window_pattern": ("local", "global")}
    ),
    "gemma3": Family(gain_offset=1, scaled_embedding=True, usual={**_POST_NORMS, **_GEMMA3}),
}
