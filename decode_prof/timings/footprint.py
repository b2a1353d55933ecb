"""What the built-in decoder holds and computes on one device, by formula. The tests hold it to the real model."""

import statistics
from collections.abc import Mapping
from typing import NamedTuple

from decode_prof.config.schema import Config
from decode_prof.model.spec import Spec
from decode_prof.timings import ops
from decode_prof.timings.ops import Call

ITEM_BYTES = {"float32": 4, "bfloat16": 2, "float16": 2, "int8": 1}


class Need(NamedTuple):
    """The products' arithmetic, and the bytes of weights and cache that no compiler could avoid."""

    flops: float = 0
    bytes: float = 0


class Footprint:
    def __init__(self, spec: Spec) -> None:
        model, layout = spec.model, spec.layout
        self.spec, self.layers, self._width = spec, model.base_num_decoder_layers, model.base_emb_dim
        self._heads, self._groups = layout.groups * layout.group_size, layout.groups
        self._columns, self._vocabulary = (-(-size // spec.shards) for size in (model.mlp_dim, model.vocab_size))
        self._item = ITEM_BYTES[spec.weight_dtype]
        self._matrices = {  # outputs, inputs, and whether it has a bias
            "attention/qkv": ((self._heads + 2 * self._groups) * model.head_dim, self._width, model.attention_bias),
            "attention/output": (
                self._width, self._heads * model.head_dim, model.attention_bias and spec.family.output_bias
            ),
            "mlp/up": (self._columns * len(model.mlp_activations), self._width, model.mlp_bias),
            "mlp/down": (self._width, self._columns, model.mlp_bias),
        }  # fmt: skip

    def weight_bytes(self) -> int:
        model, table = self.spec.model, self._vocabulary * self._width * self._item
        positions = (model.max_position_embeddings or 0) * self._width * self._item * self.spec.family.learned_positions
        outside = table * (2 - model.logits_via_embedding) + positions + self._norm(self._width)
        return round(outside + self.layers * sum(self._layer_bytes(model.num_experts).values()))

    def cache_bytes(self, batch: int, length: int) -> int:
        return self.layers * batch * self.spec.cache_slots(length) * self._slot_bytes()

    def activation_bytes(self, call: Call) -> int:
        """An estimate: the largest float32 values that are alive together."""
        scores = call.tokens * self._heads * call.context * (self.spec.kernel == "dot_product")
        widest = max(outputs + inputs for outputs, inputs, _ in self._matrices.values())
        return 4 * (2 * scores + call.tokens * (widest + 2 * self._width) + call.batch * self.spec.model.vocab_size)

    def needs(self, call: Call) -> dict[str, Need]:
        """By op, for one layer. A mixture reads as many experts as tokens that choose at random would."""
        model, slot = self.spec.model, self._slot_bytes()
        chosen = model.num_experts * (1 - (1 - model.num_experts_per_tok / model.num_experts) ** call.tokens)
        weights = self._layer_bytes(chosen)
        found = {op: Need(0, weights.get(op, 0)) for op in (ops.EMBED, *ops.OF_A_LAYER, *ops.HEAD)}
        for op, (outputs, inputs, _) in self._matrices.items():
            passes = model.num_experts_per_tok if op.startswith("mlp") else 1
            found[op] = Need(2 * call.tokens * passes * outputs * inputs, weights[op])
        seen, read = self._within_window(call.cached + (call.length + 1) / 2), self._within_window(call.cached)
        head = self._vocabulary * self._width
        return found | {
            ops.EMBED: Need(0, call.tokens * self._width * self._item),
            ops.CACHE_UPDATE: Need(0, call.tokens * slot),
            ops.CORE: Need(4 * call.tokens * self._heads * model.head_dim * seen, call.batch * read * slot),
            "lm_head": Need(2 * call.batch * head, head * self._item),
        }

    def total(self, call: Call) -> Need:
        """For the whole model."""
        needs = self.needs(call)
        return Need(
            *(self.over_layers(dict(zip(needs, column, strict=True))) for column in zip(*needs.values(), strict=True))
        )

    def over_layers(self, by_op: Mapping[str, float]) -> float:
        return sum(value * (self.layers if op in ops.OF_A_LAYER else 1) for op, value in by_op.items())

    def _within_window(self, keys: float) -> float:
        size, pattern = self.spec.model.sliding_window_size, self.spec.model.sliding_window_pattern
        return statistics.fmean(min(keys, size) if size and kind == "local" else keys for kind in pattern)

    def _slot_bytes(self) -> int:
        vector = self.spec.model.head_dim * ITEM_BYTES[self.spec.cache_dtype] + 4 * self.spec.int8_cache
        return 2 * self._groups * vector

    def _norm(self, width: int) -> int:
        return width * self._item * (1 + self.spec.family.layer_norm)

    def _layer_bytes(self, experts: float) -> dict[str, float]:
        model, norm = self.spec.model, self._norm(self._width)
        sizes: dict[str, float] = {"attention_norm": norm, "mlp_norm": norm}
        for op, (outputs, inputs, bias) in self._matrices.items():
            row = inputs + 4 if self.spec.int8_weights else inputs * self._item
            sizes[op] = outputs * (row + bias * self._item) * (experts if op.startswith("mlp") else 1)
        sizes["attention/qkv"] += 2 * self._norm(model.head_dim) * model.use_qk_norm
        sizes["attention/output"] += norm * model.use_post_attn_norm
        sizes["mlp/up"] += model.num_experts * self._width * self._item * (model.num_experts > 1)
        sizes["mlp/down"] += norm * model.use_post_ffw_norm
        return sizes


def prefill_calls(config: Config) -> list[Call]:
    """Of a resolved config."""
    batch, chunks = config.batch // config.ici_data_parallelism, config.prefill_chunks
    return [Call(batch, length, number * chunks[0]) for number, length in enumerate(chunks)]


def generate_call(config: Config) -> Call:
    """The middle step."""
    middle = config.max_prefill_predict_length + config.generate_steps // 2
    return Call(config.batch // config.ici_data_parallelism, 1, middle)
