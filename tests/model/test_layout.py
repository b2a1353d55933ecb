from types import SimpleNamespace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from decode_prof.model.layout import PADDING, Layout


@given(st.integers(1, 12), st.integers(1, 8), st.integers(2, 16))
def test_every_query_head_is_on_one_shard_beside_its_kv_head(kv, per_kv, shards):
    heads = kv * per_kv
    layout = Layout(SimpleNamespace(base_num_query_heads=heads, base_num_kv_heads=kv, head_dim=1), shards)
    q, k, v = np.split(layout.qkv().take.reshape(shards, -1), [-2 * layout.groups, -layout.groups], axis=1)
    real = q != PADDING
    assert sorted(q[real]) == list(range(heads))
    assert (k.repeat(layout.group_size, axis=1)[real] == heads + q[real] // per_kv).all()
    assert (v.repeat(layout.group_size, axis=1)[real] == heads + kv + q[real] // per_kv).all()
    assert (layout.attended().take == q.ravel()).all()
    if kv % shards == 0:
        assert layout.qkv().stored == heads + 2 * kv  # nothing is repeated or padded
