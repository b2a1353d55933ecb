"""The shape and sharding of every weight and of the cache, known before anything is allocated."""

import dataclasses
import math
from collections.abc import Hashable
from typing import Any

import jax
from flax import nnx, traverse_util
from jax.sharding import AbstractMesh, Mesh, NamedSharding, PartitionSpec

from decode_prof.model import products
from decode_prof.model.cache import Cache, LayerCache
from decode_prof.model.decoder import SCANNED, Decoder
from decode_prof.model.layout import DATA, TENSOR
from decode_prof.model.spec import Weight

Weights = dict[str, Any]  # nested by module, as `nnx.merge` takes them
AnyMesh = Mesh | AbstractMesh


def declared(decoder: Decoder) -> dict[str, Weight]:
    """By path. A tied head is left out."""
    weights = traverse_util.flatten_dict(nnx.to_pure_dict(nnx.state(decoder)), sep="/")
    tied = decoder.spec.model.logits_via_embedding
    return {path: weight for path, weight in weights.items() if not (tied and path.startswith("lm_head/"))}


def nested(decoder: Decoder, flat: dict[str, Any]) -> Weights:
    weights: Weights = traverse_util.unflatten_dict(flat, sep="/")
    if decoder.spec.model.logits_via_embedding:  # one buffer under two names, so that each reader is known by its own
        weights["lm_head"] = {name: array for name, array in weights["embed"].items() if name != "positions"}
    return weights


def stacking(decoder: Decoder, path: str) -> tuple[int, ...]:
    """The axis of layers, which the scanned block's arrays have in front."""
    return (decoder.spec.model.base_num_decoder_layers,) if path.partition("/")[0] == SCANNED else ()


def placed(weight: Weight, mesh: AnyMesh, dtype: str, stack: tuple[int, ...] = ()) -> jax.ShapeDtypeStruct:
    spec = PartitionSpec(*[None] * len(stack), *(None if axis.take is None else TENSOR for axis in weight.axes))
    shape = (*stack, *(axis.stored for axis in weight.axes))
    return jax.ShapeDtypeStruct(shape, dtype, sharding=NamedSharding(mesh, spec))


def _stored(weight: Weight, mesh: AnyMesh, stack: tuple[int, ...]) -> jax.ShapeDtypeStruct:
    if not weight.streamed:
        return placed(weight, mesh, weight.dtype, stack)
    dtype = jax.eval_shape(products.for_streaming, jax.ShapeDtypeStruct((1, 1), weight.dtype)).dtype
    return placed(dataclasses.replace(weight, axes=(*weight.axes[:-2], *weight.axes[:-3:-1])), mesh, dtype, stack)


def of_weights(decoder: Decoder, mesh: AnyMesh) -> dict[str, jax.ShapeDtypeStruct]:
    return {path: _stored(weight, mesh, stacking(decoder, path)) for path, weight in declared(decoder).items()}


def identity(decoder: Decoder, mesh: AnyMesh) -> Hashable:
    """Decoders with the same one can share their weights."""
    streamed = tuple(weight.streamed for weight in declared(decoder).values())
    return decoder.spec.model, decoder.spec.weight_dtype, streamed, tuple(of_weights(decoder, mesh).items())


def of_cache(decoder: Decoder, mesh: AnyMesh, batch: int, length: int) -> Cache:
    spec, stack = decoder.spec, stacking(decoder, decoder.layer_names[0])
    shape = (*stack, batch * spec.layout.groups * spec.shards, spec.cache_slots(length))
    sharding = NamedSharding(mesh, PartitionSpec(*[None] * len(stack), (DATA, TENSOR)))
    vectors: Any = jax.ShapeDtypeStruct((*shape, spec.model.head_dim), spec.cache_dtype, sharding=sharding)
    scales: Any = jax.ShapeDtypeStruct(shape, "float32", sharding=sharding) if spec.int8_cache else None
    return dict.fromkeys(decoder.layer_names, LayerCache(vectors, vectors, scales, scales))


def parameters(decoder: Decoder) -> int:
    """Of the model itself: without padding, repeated heads or scales."""
    return sum(
        math.prod((*stacking(decoder, path), *(axis.size for axis in weight.axes)))
        for path, weight in declared(decoder).items()
        if not path.endswith("/scale")
    )


def bytes_per_device(shapes: object) -> int:
    leaves = jax.tree.leaves(shapes)
    return sum(math.prod(leaf.sharding.shard_shape(leaf.shape)) * leaf.dtype.itemsize for leaf in leaves)
