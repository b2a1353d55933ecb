"""Fills a decoder's weights, from a checkpoint or at random."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx, traverse_util

from decode_prof.model.checkpoint import Checkpoint
from decode_prof.model.decoder import Decoder
from decode_prof.model.hub import Repository

Weights = dict[str, Any]  # nested by module, as `nnx.merge` takes them
Track = Callable[[Sequence[str]], Iterable[str]]

_HEAD, _EMBEDDING = "lm_head/kernel", "embed/tokens"


def load(decoder: Decoder, repository: Repository | None, seed: int, track: Track = iter) -> Weights:
    """`track` wraps the loop over the weights' paths, to show progress."""
    shapes = traverse_util.flatten_dict(nnx.to_pure_dict(nnx.state(decoder)), sep="/")
    tied = decoder.spec.model.logits_via_embedding
    if tied:
        del shapes[_HEAD]
    if repository is None:
        keys = dict(zip(shapes, jax.random.split(jax.random.key(seed, impl="rbg"), len(shapes)), strict=True))
        weights = {path: _random(path, shapes[path], keys[path]) for path in track(list(shapes))}
    else:
        checkpoint = Checkpoint(repository, decoder.spec.model.decoder_block)
        for path, wanted in shapes.items():
            checkpoint.check(path, wanted.shape)
        weights = {path: jax.device_put(checkpoint.read(path, shapes[path].dtype)) for path in track(list(shapes))}
    if tied:
        weights[_HEAD] = weights[_EMBEDDING]  # one buffer under two names, so that each reader is known by its own
    nested: Weights = traverse_util.unflatten_dict(weights, sep="/")
    return nested


def _random(path: str, wanted: jax.ShapeDtypeStruct, key: jax.Array) -> jax.Array:
    if len(wanted.shape) == 1:
        return jnp.full(wanted.shape, path.endswith("scale"), wanted.dtype)
    weight: jax.Array = _uniform(key, wanted)
    return weight


@functools.partial(jax.jit, static_argnums=1)
def _uniform(key: jax.Array, wanted: jax.ShapeDtypeStruct) -> jax.Array:
    bound = (3 / wanted.shape[-1]) ** 0.5  # keeps the variance of activations at 1
    return jax.random.uniform(key, wanted.shape, wanted.dtype, -bound, bound)
