"""Fills a decoder's weights, from a checkpoint or at random, one tensor at a time and straight onto their shards."""

import functools
import math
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
from decode_prof.spans import NOTHING, trace_scope

Track = Callable[[Sequence[Any]], Iterable[Any]]
_Source = tuple[str, int | None, str, Weight]
_BUCKET_BYTES = 128 << 20


def _sources(decoder: Decoder) -> list[_Source]:
    """For each tensor to make: its path, its place in a stack of layers, and its path in the unscanned model."""
    return [
        (path, layer, path if layer is None else path.replace(SCANNED, f"layer_{layer}", 1), weight)
        for path, weight in shapes.declared(decoder).items()
        if not path.endswith("/scale")
        for layer in (range(*shapes.stacking(decoder, path)) if shapes.stacking(decoder, path) else [None])
    ]


def check(decoder: Decoder, checkpoint: Checkpoint) -> None:
    checkpoint.check({name: _sizes(weight) for _, _, name, weight in _sources(decoder)})


def load(decoder: Decoder, mesh: Mesh, checkpoint: Checkpoint | None, seed: int, track: Track = iter) -> shapes.Weights:
    """`track` wraps the loop over the buckets, to show progress."""
    wanted = shapes.of_weights(decoder, mesh)
    flat: dict[str, jax.Array] = {}
    for number, bucket in enumerate(track(_buckets(_sources(decoder), _BUCKET_BYTES))):
        with trace_scope("weights.bucket", "io", bucket=number, tensors=len(bucket)):
            with trace_scope("weights.read", "io") if checkpoint else NOTHING:
                read = [checkpoint.read(name, _sizes(weight)) if checkpoint else None for _, _, name, weight in bucket]
            with trace_scope("weights.place", "comm"):
                for path, layer, name, weight in bucket:
                    shape, tensor = shapes.placed(weight, mesh, decoder.spec.weight_dtype), read.pop(0)
                    array = _random(seed, name, weight, shape) if tensor is None else _sharded(tensor, weight, shape)
                    for key, stored in _stored(path, weight, array).items():
                        if layer is not None:
                            stored = _put(flat.pop(key) if layer else zeros(wanted[key]), stored, layer)
                        flat[key] = jax.device_put(stored, wanted[key].sharding).block_until_ready()  # frees its source
    return shapes.nested(decoder, flat)


def _sizes(weight: Weight) -> tuple[int, ...]:
    return tuple(axis.size for axis in weight.axes)


def _buckets(sources: list[_Source], limit: int) -> list[list[_Source]]:
    """The tensors that the host holds at one time."""
    buckets: list[list[_Source]] = []
    room = 0
    for source in sources:
        if (size := 4 * math.prod(_sizes(source[3]))) > room:
            buckets.append([])
            room = limit
        buckets[-1].append(source)
        room -= size
    return buckets


def _stored(path: str, weight: Weight, array: jax.Array) -> dict[str, jax.Array]:
    made = {path: array}
    if weight.dtype == "int8":
        made[path], made[path.removesuffix("kernel") + "scale"] = jax.jit(quantize)(array)
    if weight.streamed:
        made[path] = jax.jit(products.for_streaming)(made[path])
    return made


def zeros(shape: jax.ShapeDtypeStruct) -> jax.Array:
    return jnp.zeros(shape.shape, shape.dtype, device=shape.sharding)


@functools.partial(jax.jit, donate_argnums=0)
def _put(stack: jax.Array, array: jax.Array, layer: int) -> jax.Array:
    return jax.lax.dynamic_update_slice_in_dim(stack, array[None], layer, 0)


def _sharded(tensor: np.ndarray, weight: Weight, shape: jax.ShapeDtypeStruct) -> jax.Array:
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
