import jax.numpy as jnp
import numpy as np
import pytest

from decode_prof.model import products


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16", "int8"])
@pytest.mark.parametrize(("rows", "streamed"), [(1, False), (1, True), (3, False), (3, True)])
def test_each_cpu_form_is_the_plain_product(monkeypatch, dtype, rows, streamed):
    """With limits so small that the loops over blocks run, and end on a block that overlaps."""
    monkeypatch.setattr(products, "_BLOCK", 1)
    monkeypatch.setattr(products, "_PARTIAL", 120)
    random = np.random.default_rng(0)
    x, weights = random.integers(-9, 9, (rows, 48)), random.integers(-99, 99, (53, 48))
    stored = products.for_streaming(jnp.asarray(weights, dtype)) if streamed else jnp.asarray(weights, dtype)
    y = products.product(jnp.asarray(x, "bfloat16"), stored, "cpu", -2 if streamed else -1)
    assert y.tolist() == (x @ weights.T).tolist()
