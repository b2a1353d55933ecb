"""Fills a decoder's weights, from a checkpoint or at random, one tensor at a time and straight onto their shards."""

import functools
import zlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from decode_prof.model import products, shapes
from decode_prof.model.cache import quantize
from decode_prof.model.checkpoint import Checkpoint
from decode_prof.model.decoder import SCANNED, Decoder
from decode_prof.model.layout import PADDING
from decode_prof.model.spec import Weight

Track = Callable[[Sequence[Any]], Iterable[Any]]


def _sources(decoder: Decoder) -> list[tuple[str, int | None, str, Weight]]:
    """For each tensor to make: its path, its place in a stack of layers, and its path in the unscanned model."""
    return [
        (path, layer, path if layer is None else path.replace(SCANNED, f"layer_{layer}", 1), weight)
        for path, weight in shapes.declared(decoder).items()
        if not path.endswith("/scale")
        for layer in (range(*shapes.stacking(decoder, path)) if shapes.stacking(decoder, path) else [None])
    ]


def check(decoder: Decoder, checkpoint: Checkpoint) -> None:
    checkpoint.check({name: tuple(axis.size for axis in weight.axes) for _, _, name, weight in _sources(decoder)})


def load(decoder: Decoder, mesh: Mesh, checkpoint: Checkpoint | None, seed: int, track: Track = iter) -> shapes.Weights:
    """`track` wraps the loop over the tensors, to show progress."""
    wanted = shapes.of_weights(decoder, mesh)
    flat: dict[str, jax.Array] = {}
    for path, layer, name, weight in track(_sources(decoder)):
        shape = shapes.placed(weight, mesh, decoder.spec.weight_dtype)
        made = {path: _read(checkpoint, name, weight, shape) if checkpoint else _random(seed, name, weight, shape)}
        if weight.dtype == "int8":
            made[path], made[path.removesuffix("kernel") + "scale"] = jax.jit(quantize)(made[path])
        if weight.streamed:
            made[path] = jax.jit(products.for_streaming)(made[path])
        for key, array in made.items():
            if layer is not None:
                array = _put(flat.pop(key) if layer else zeros(wanted[key]), array, layer)
            flat[key] = jax.device_put(array, wanted[key].sharding).block_until_ready()  # frees what it came from
    return shapes.nested(decoder, flat)


def zeros(shape: jax.ShapeDtypeStruct) -> jax.Array:
    return jnp.zeros(shape.shape, shape.dtype, device=shape.sharding)


@functools.partial(jax.jit, donate_argnums=0)
def _put(stack: jax.Array, array: jax.Array, layer: int) -> jax.Array:
    return jax.lax.dynamic_update_slice_in_dim(stack, array[None], layer, 0)


def _read(checkpoint: Checkpoint, name: str, weight: Weight, shape: jax.ShapeDtypeStruct) -> jax.Array:
    tensor = checkpoint.read(name, tuple(axis.size for axis in weight.axes))

    def shard(index: tuple[slice, ...] | None) -> np.ndarray:
        part = tensor
        for number, axis in enumerate(weight.axes):
            if axis.take is not None:
                take = axis.take[index[number]] if index else axis.take
                part = part.take(take, axis=number)
                part[(slice(None),) * number + (take == PADDING,)] = 0
        return np.ascontiguousarray(part, shape.dtype)

    return jax.make_array_from_callback(shape.shape, shape.sharding, shard)


def _random(seed: int, name: str, weight: Weight, shape: jax.ShapeDtypeStruct) -> jax.Array:
    if weight.fill is not None:
        return jnp.full(shape.shape, weight.fill, shape.dtype, device=shape.sharding)
    bound = (3 / weight.axes[-1].size) ** 0.5  # keeps the variance of activations at 1
    indices = [axis.indices.astype(np.int32) for axis in weight.axes]
    return _hasher(shape)(np.uint32(zlib.crc32(name.encode(), seed)), indices, bound)


@functools.cache
def _hasher(shape: jax.ShapeDtypeStruct) -> Callable[..., jax.Array]:
    """A value depends only on its name and its indices in the model, so every mesh runs the same random model."""

    def uniform(state: jax.Array, indices: list[jax.Array], bound: float) -> jax.Array:
        real = jnp.bool(True)
        for index in jnp.ix_(*indices):
            state, real = state + index.astype(jnp.uint32), real & (index != PADDING)
            for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):  # MurmurHash3's finalizer
                state = (state ^ state >> shift) * jnp.uint32(factor)
        return jnp.where(real, ((state >> 8).astype(jnp.int32) / 2**23 - 1) * bound, 0).astype(shape.dtype)

    return jax.jit(uniform, out_shardings=shape.sharding)
