"""The ops that the tables time, named by their scopes, and the call whose size their times depend on."""

from typing import NamedTuple

from decode_prof import names

EMBED, CACHE_UPDATE, CORE = "embed", "attention/cache_update", "attention/core"
OF_A_LAYER = (
    "attention_norm", "attention/qkv", "attention/rope", CACHE_UPDATE, CORE, "attention/output",
    "mlp_norm", "mlp/up", "mlp/activation", "mlp/down",
)  # fmt: skip
HEAD = ("final_norm", "lm_head", "sample")
ALL_REDUCE, SEND_RECV, HOST = "all_reduce", "send_recv", "[host]"
# Scopes that only some families have, and the op that each counts with.
MERGED = {
    "attention/q_norm": "attention/qkv",
    "attention/k_norm": "attention/qkv",
    "post_attention_norm": "attention/output",
    "mlp/router": "mlp/up",
    "mlp/dispatch": "mlp/up",
    "mlp/combine": "mlp/down",
    "post_mlp_norm": "mlp/down",
}


class Call(NamedTuple):
    """One call of a program, on one replica of the model."""

    batch: int
    length: int  # the tokens that each sequence takes in
    cached: int = 0  # and those before them

    @property
    def tokens(self) -> int:
        return self.batch * self.length

    @property
    def context(self) -> int:
        return self.cached + self.length

    @property
    def phase(self) -> names.Phase:
        return names.GENERATE if self.length == 1 and self.cached else names.PREFILL


Samples = dict[str, list[float]]  # by op, its milliseconds in each of several steps: for one layer, on one shard
