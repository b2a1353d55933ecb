"""The attention kernels, and the choice among them."""

import dataclasses
import functools
import logging

import jax
import jax.numpy as jnp
import numpy as np

from decode_prof.errors import InputError
from decode_prof.model.cache import LayerCache
from decode_prof.model.layers import soft_cap
from decode_prof.model.products import product
from decode_prof.model.sight import MASKED, NO_WINDOW, Sight
from decode_prof.model.spec import FUSED, Kernel, Spec

_TRIAL_LENGTH = 2048  # plain products need memory for the square of it
_TOLERANCE = 0.05  # between a fused kernel and plain products, for values of about 1 in 16 bits

_log = logging.getLogger(__name__)


def attend(spec: Spec, q: jax.Array, seen: LayerCache, sight: Sight) -> jax.Array:
    """`q` and the result are [batch * groups, queries, head_dim]."""
    scale = (spec.model.query_pre_attn_scalar or spec.model.head_dim) ** -0.5
    if spec.kernel == "flash":
        from decode_prof.model.flash import flash

        return flash(q, seen, sight, scale, spec.model.attn_logits_soft_cap, interpret=spec.platform != "tpu")
    return _plain(spec, q, seen, sight, scale) if spec.kernel == "dot_product" else _cudnn(q, seen, sight, scale)


def _plain(spec: Spec, q: jax.Array, seen: LayerCache, sight: Sight, scale: float) -> jax.Array:
    scores = product(q, seen.keys, spec.platform) * scale
    if seen.key_scales is not None:
        scores *= seen.key_scales[:, None]
    mask = sight.mask(sight.start + jnp.arange(q.shape[1]) // sight.group_size, scores.shape[-1])
    weights = jax.nn.softmax(jnp.where(mask, soft_cap(scores, spec.model.attn_logits_soft_cap), MASKED))
    if seen.value_scales is not None:
        weights *= seen.value_scales[:, None]
    return product(weights.astype(q.dtype), seen.values, spec.platform, axis=-2)


def _cudnn(q: jax.Array, seen: LayerCache, sight: Sight, scale: float, implementation: str = "cudnn") -> jax.Array:
    """Each group is a batch entry with one KV head, which is the cache's own layout. The lengths let it stop early."""
    groups, rows, head_dim = q.shape
    length = rows // sight.group_size
    mixed = jax.nn.dot_product_attention(
        q.reshape(groups, length, -1, head_dim),
        seen.keys[:, :, None],
        seen.values[:, :, None],
        mask=sight.mask(sight.start + jnp.arange(length), seen.keys.shape[1])[:, None],
        key_value_seq_lengths=jnp.full(groups, sight.start + length, jnp.int32),
        scale=scale,
        implementation=implementation,  # type: ignore[call-overload]
    )
    return jnp.reshape(mixed, q.shape)


def choose(spec: Spec, wanted: str, lengths: set[int], slots: int) -> Kernel:
    """A fused kernel is taken only if it agrees with plain products on this device, for each length of a call."""
    fused = FUSED.get(spec.platform)
    if wanted == "dot_product" or (wanted == "autoselected" and fused is None):
        return "dot_product"
    if fused is None or wanted.replace("_te", "_jax") not in ("autoselected", fused):
        raise InputError(f"attention={wanted} does not run on {spec.platform}. Use autoselected or dot_product.")
    obstacle = _obstacle(dataclasses.replace(spec, kernel=fused), lengths, slots)
    if obstacle and wanted != "autoselected":
        raise InputError(f"attention={wanted} cannot be used: {obstacle}. Use autoselected or dot_product.")
    if obstacle:
        _log.warning("Attention runs as plain products, not as %s: %s", fused, obstacle)
    return "dot_product" if obstacle else fused


def _obstacle(spec: Spec, lengths: set[int], slots: int) -> str | None:
    if spec.int8_cache:
        return "it does not read an int8 cache"
    if spec.kernel == "cudnn_flash_jax" and (spec.dtype == "float32" or spec.model.attn_logits_soft_cap):
        return "it takes neither float32 nor a soft cap"
    try:
        slots = spec.cache_slots(min(slots, 2 * _TRIAL_LENGTH))
        error = max(disagreement(spec, min(length, _TRIAL_LENGTH), slots) for length in lengths)
    except Exception as refusal:  # cuDNN and Mosaic each have limits on shapes, and errors of their own for them
        return str(refusal).strip().partition("\n")[0]
    return None if error < _TOLERANCE else f"its results differ from plain products by {error:.3g}"


def disagreement(spec: Spec, length: int, slots: int) -> float:
    """The largest difference from plain products on random inputs, with one row padded; infinite for a NaN."""
    size, random = spec.layout.group_size, np.random.default_rng(0)
    q, keys, values = (
        jnp.asarray(random.standard_normal((2, rows, spec.model.head_dim), np.float32), spec.dtype)
        for rows in (length * size, slots, slots)
    )
    start = (slots - length) // 2 if length == 1 else 0
    padding = (start + length) // 3

    @functools.partial(jax.jit, static_argnums=0)
    def run(kernel: Kernel, q: jax.Array, seen: LayerCache) -> jax.Array:
        sight = Sight(
            jnp.int32(start), jnp.array([0, padding]), np.array(spec.model.sliding_window_size or NO_WINDOW), size
        )
        return attend(dataclasses.replace(spec, kernel=kernel), q, seen, sight).astype(jnp.float32)

    difference = np.abs(run(spec.kernel, q, LayerCache(keys, values)) - run("dot_product", q, LayerCache(keys, values)))
    difference[1, : max(padding - start, 0) * size] *= 0  # what a padding token gets is never used, but must be finite
    return float(np.nan_to_num(difference, nan=np.inf).max())
