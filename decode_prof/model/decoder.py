"""The decoder. A module's attribute path is also its scope, so an op that lost its name is found by its weights."""

import jax
import numpy as np
from flax import nnx

from decode_prof.model import rope
from decode_prof.model.attention import Attention, LayerKind
from decode_prof.model.cache import Cache, Cursor, LayerCache
from decode_prof.model.layers import Embed, Linear, Norm, soft_cap
from decode_prof.model.layout import TENSOR
from decode_prof.model.mlp import Mlp
from decode_prof.model.sight import NO_WINDOW
from decode_prof.model.spec import Spec

SCANNED = "layer"  # the one block that stands for all under scan_layers


class Block(nnx.Module):
    def __init__(self, spec: Spec) -> None:
        self.attention_norm = Norm(spec, spec.width)
        self.attention = Attention(spec)
        self.post_attention_norm = Norm(spec, spec.width) if spec.model.use_post_attn_norm else None
        self.mlp_norm = Norm(spec, spec.width)
        self.mlp = Mlp(spec)
        self.post_mlp_norm = Norm(spec, spec.width) if spec.model.use_post_ffw_norm else None

    def __call__(
        self, x: jax.Array, cache: LayerCache, cursor: Cursor, kind: LayerKind
    ) -> tuple[jax.Array, LayerCache]:
        with jax.named_scope("attention_norm"):
            normed = self.attention_norm(x)
        with jax.named_scope("attention"):
            update, cache = self.attention(normed, cache, cursor, kind)
        with jax.named_scope("attention/output" if self.post_attention_norm is None else "post_attention_norm"):
            x = _added(x, update, self.post_attention_norm)
        with jax.named_scope("mlp_norm"):
            normed = self.mlp_norm(x)
        with jax.named_scope("mlp"):
            update = self.mlp(normed)
        with jax.named_scope("mlp/down" if self.post_mlp_norm is None else "post_mlp_norm"):
            return _added(x, update, self.post_mlp_norm), cache


def _added(x: jax.Array, update: jax.Array, norm: Norm | None) -> jax.Array:
    return (x + (update if norm is None else norm(update))).astype(x.dtype)


class Decoder(nnx.Module):
    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        self.embed = Embed(spec)
        for name in self.layer_names:
            setattr(self, name, Block(spec))
        self.final_norm = Norm(spec, spec.width)
        self.lm_head = Linear(spec, spec.layout.split(spec.model.vocab_size), spec.width, may_quantize=False)

    @property
    def layer_names(self) -> list[str]:
        return [SCANNED] if self.spec.scan else [f"layer_{i}" for i in range(self.spec.model.base_num_decoder_layers)]

    def __call__(self, tokens: jax.Array, cache: Cache, cursor: Cursor) -> tuple[jax.Array, Cache]:
        """[batch, length] tokens to the [batch, vocab] logits of what follows them, inside `shard_map`."""
        model, (batch, length) = self.spec.model, tokens.shape
        with jax.named_scope("embed"):
            x = self.embed.look_up(tokens.ravel(), cursor.positions(length).ravel())
        x, cache = (self._scanned if self.spec.scan else self._unrolled)(x, cache, cursor)
        with jax.named_scope("final_norm"):
            x = self.final_norm(x.reshape(batch, length, -1)[:, -1])
        with jax.named_scope("lm_head"):
            logits = soft_cap(self.lm_head(x), model.final_logits_soft_cap)
            if self.spec.shards > 1:
                logits = jax.lax.all_gather(logits, TENSOR, axis=1, tiled=True)[:, : model.vocab_size]
        return logits, cache

    def _kinds(self) -> list[LayerKind]:
        model, pattern = self.spec.model, self.spec.model.sliding_window_pattern
        local = [pattern[index % len(pattern)] == "local" for index in range(model.base_num_decoder_layers)]
        return [
            LayerKind(np.array(each * model.sliding_window_size or NO_WINDOW, np.int32), rope.frequencies(model, each))
            for each in local
        ]

    def _unrolled(self, x: jax.Array, cache: Cache, cursor: Cursor) -> tuple[jax.Array, Cache]:
        updated = {}
        for name, kind in zip(self.layer_names, self._kinds(), strict=True):
            with jax.named_scope(name):
                x, updated[name] = getattr(self, name)(x, cache[name], cursor, kind)
        return x, updated

    def _scanned(self, x: jax.Array, cache: Cache, cursor: Cursor) -> tuple[jax.Array, Cache]:
        """The stacked cache is carried whole, so that it is updated in place."""
        graph, stacked = nnx.split(getattr(self, SCANNED))
        windows, frequencies, _ = zip(*self._kinds(), strict=True)

        def layer(carried: tuple[jax.Array, LayerCache], kind: LayerKind) -> tuple[tuple[jax.Array, LayerCache], None]:
            def own(path: tuple[jax.tree_util.DictKey, ...], weights: jax.Array) -> jax.Array:
                with jax.named_scope("/".join(str(part.key) for part in path[:-1])):  # a slice may cost a copy
                    return weights[kind.layer]

            block = nnx.merge(graph, jax.tree.map_with_path(own, nnx.to_pure_dict(stacked)))
            return block(*carried, cursor, kind), None

        with jax.named_scope(SCANNED):
            kinds = LayerKind(np.stack(windows), np.stack(frequencies), jax.numpy.arange(len(windows)))
            (x, updated), _ = jax.lax.scan(layer, (x, cache[SCANNED]), kinds)
        return x, {SCANNED: updated}
