"""Small decoders written apart from the built-in one, in plain JAX, Linen and NNX. They know nothing of the profiler.

Each has a cost planted in one layer: it multiplies by one of its matrices many more times than the others do.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import nnx

LAYERS, WIDTH, PLANTED, REPEATS = 4, 384, 2, 40


def repeats(index):
    return jnp.where(index == PLANTED, REPEATS, 1)


def mix(x, matrix, index):
    """Written out where the layer is known, and as a loop under scan."""
    if isinstance(index, int):
        for _ in range(REPEATS if index == PLANTED else 1):
            x = jnp.tanh(x @ matrix)
        return x
    return jax.lax.fori_loop(0, repeats(index), lambda _, x: jnp.tanh(x @ matrix), x)


def normed(x):
    return x * jax.lax.rsqrt(jnp.mean(x * x, -1, keepdims=True) + 1e-6)


def matrix(*shape):
    return jnp.full(shape, 0.01)


def plain(scan, naming):
    """`naming` is how its layers are scoped: numbered, shared, flat (shared, with no paths for the weights) or none."""

    def block(x, weights, index):
        name = {"numbered": "block" if scan else f"block_{index}", "none": ""}.get(naming, "block")
        scope = (lambda part: jax.named_scope(f"{name}/{part}")) if name else lambda _: jax.default_device(None)
        with scope("mixer"):
            x = x + mix(normed(x), weights["mixer"]["w"], index)
        with scope("mlp"):
            return x + jax.nn.gelu(normed(x) @ weights["mlp"]["up"]) @ weights["mlp"]["down"]

    def layer(*stack):
        mlp = {"up": matrix(*stack, WIDTH, 2 * WIDTH), "down": matrix(*stack, 2 * WIDTH, WIDTH)}
        return {"mixer": {"w": matrix(*stack, WIDTH, WIDTH)}, "mlp": mlp}

    params = {"layers": layer(LAYERS) if scan else [layer() for _ in range(LAYERS)], "head": {"w": matrix(WIDTH, 99)}}
    leaves, structure = jax.tree.flatten(params)

    def step(params, x):
        params = jax.tree.unflatten(structure, params) if naming == "flat" else params
        if scan:
            x, _ = jax.lax.scan(lambda x, each: (block(x, *each), None), x, (params["layers"], jnp.arange(LAYERS)))
        else:
            for index, weights in enumerate(params["layers"]):
                x = block(x, weights, index)
        with jax.named_scope("head") if naming != "none" else jax.default_device(None):
            return x @ params["head"]["w"]

    return step, leaves if naming == "flat" else params


class LinenBlock(nn.Module):
    @nn.compact
    def __call__(self, x, index):
        x = x + mix(nn.RMSNorm()(x), self.param("mixer", lambda _: matrix(WIDTH, WIDTH)), index)
        hidden = nn.Dense(2 * WIDTH, kernel_init=nn.initializers.ones)(nn.RMSNorm()(x))
        return x + nn.Dense(WIDTH, kernel_init=nn.initializers.ones)(nn.gelu(hidden)), None


class LinenModel(nn.Module):
    scan: bool

    @nn.compact
    def __call__(self, x):
        if self.scan:
            scanned = nn.scan(LinenBlock, variable_axes={"params": 0}, split_rngs={"params": True})
            x, _ = scanned(name="layers")(x, jnp.arange(LAYERS))
        else:
            for index in range(LAYERS):
                x, _ = LinenBlock()(x, index)
        return nn.Dense(99, name="head", kernel_init=nn.initializers.ones)(x)


def linen(scan, _):
    model = LinenModel(scan)
    shapes = jax.eval_shape(model.init, jax.random.key(0), matrix(1, WIDTH))
    return model.apply, jax.tree.map(lambda each: matrix(*each.shape), shapes)


class NnxBlock(nnx.Module):
    def __init__(self, rngs):
        self.norm, self.mixer = nnx.RMSNorm(WIDTH, rngs=rngs), nnx.Linear(WIDTH, WIDTH, use_bias=False, rngs=rngs)
        self.up, self.down = nnx.Linear(WIDTH, 2 * WIDTH, rngs=rngs), nnx.Linear(2 * WIDTH, WIDTH, rngs=rngs)

    def __call__(self, x, index):
        x = x + mix(self.norm(x), self.mixer.kernel[...], index)
        return x + self.down(nnx.gelu(self.up(x)))


class NnxModel(nnx.Module):
    def __init__(self, scan):
        rngs, self.scan = nnx.Rngs(0), scan
        if scan:
            self.blocks = nnx.vmap(lambda key: NnxBlock(nnx.Rngs(key)))(jax.random.split(rngs(), LAYERS))
        else:
            self.blocks = nnx.List([NnxBlock(rngs) for _ in range(LAYERS)])
        self.head = nnx.Linear(WIDTH, 99, rngs=rngs)

    def __call__(self, x):
        if self.scan:
            run = nnx.scan(lambda x, block, index: block(x, index), in_axes=(nnx.Carry, 0, 0), out_axes=nnx.Carry)
            return self.head(run(x, self.blocks, jnp.arange(LAYERS)))
        for index, block in enumerate(self.blocks):
            x = block(x, index)
        return self.head(x)


def nnx_model(scan, _):
    graph, shapes = nnx.split(nnx.eval_shape(lambda: NnxModel(scan)))
    return lambda state, x: nnx.merge(graph, state)(x), jax.tree.map(lambda each: matrix(*each.shape), shapes)


MODELS = {"plain": plain, "linen": linen, "nnx": nnx_model}
