"""The fused kernels without their hardware: Pallas interpreted, and cuDNN's arguments through JAX's own version."""

import dataclasses
import functools

import jax.numpy as jnp
import numpy as np
import pytest

from decode_prof import InputError
from decode_prof.config.load import load
from decode_prof.model import kernels
from decode_prof.model.cache import LayerCache
from decode_prof.model.sight import Sight
from decode_prof.model.source import resolve
from decode_prof.model.spec import Spec


def spec(kernel, platform="cpu", dtype="float32", **keys):
    model = resolve(load("base.yml", {"head_dim": 16, "base_num_query_heads": 12} | keys)).architecture
    return Spec(model, dtype, dtype, platform, kernel=kernel)


@pytest.mark.parametrize(("length", "slots"), [(1, 384), (200, 384), (5, 128)])
@pytest.mark.parametrize("keys", [{}, {"sliding_window_size": 20, "attn_logits_soft_cap": 1.5}])
def test_the_tpu_kernel_equals_plain_products(length, slots, keys):
    assert kernels.disagreement(spec("flash", **keys), length, slots) < 1e-5


def test_the_tpu_kernel_reads_no_block_out_of_sight():
    """Padding, the window and the unfilled end each hide a block of NaNs, which would spread if they were read."""
    cached = np.full((2, 640, 16), np.nan, np.float32)
    cached[0, 256:512] = cached[1, 384:512] = 1
    sight = Sight(jnp.int32(400), jnp.array([0, 390]), np.array(100), 3)
    mixed = kernels.attend(spec("flash"), jnp.ones((2, 3, 16)), LayerCache(cached, cached), sight)
    np.testing.assert_allclose(mixed, 1, rtol=1e-5)


@pytest.mark.parametrize("length", [1, 30])
def test_the_arguments_for_cudnn_describe_the_same_attention(monkeypatch, length):
    monkeypatch.setattr(kernels, "_cudnn", functools.partial(kernels._cudnn, implementation="xla"))
    assert kernels.disagreement(spec("cudnn_flash_jax", sliding_window_size=9), length, 50) < 1e-5


@pytest.mark.parametrize(
    ("change", "reason"),
    [({}, "cuDNN|cudnn"), ({"dtype": "float32"}, "float32"), ({"int8_cache": True}, "int8")],
)
def test_a_kernel_that_cannot_run_is_passed_over_or_refused(caplog, change, reason):
    on_gpu = dataclasses.replace(spec("dot_product", "cuda", "bfloat16"), **change)
    assert kernels.choose(on_gpu, "autoselected", {1}, 16) == "dot_product"
    assert "plain products" in caplog.text
    with pytest.raises(InputError, match=f"cannot be used: .*({reason})"):
        kernels.choose(on_gpu, "cudnn_flash_te", {1}, 16)


@pytest.mark.parametrize(("error", "chosen"), [(0, "cudnn_flash_jax"), (0.5, "dot_product"), (np.nan, "dot_product")])
def test_a_kernel_is_taken_only_if_it_is_right(monkeypatch, error, chosen):
    right = functools.partial(kernels._cudnn, implementation="xla")
    monkeypatch.setattr(kernels, "_cudnn", lambda *arguments: right(*arguments) + error)
    assert kernels.choose(spec("dot_product", "cuda", "bfloat16"), "autoselected", {1, 8}, 16) == chosen
