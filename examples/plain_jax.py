"""A decode loop in plain JAX, with scanned layers.

python examples/plain_jax.py [RUN_FOLDER]
"""

import functools
import sys

import jax
import jax.numpy as jnp

import decode_prof

LAYERS, WIDTH, VOCAB, PROMPT, SLOTS = 4, 256, 1024, 32, 96


def make_params():
    keys = iter(jax.random.split(jax.random.key(0), 5))

    def matrix(*shape):
        return jax.random.normal(next(keys), shape) / shape[-2] ** 0.5

    mlp = {"up": matrix(LAYERS, WIDTH, 4 * WIDTH), "down": matrix(LAYERS, 4 * WIDTH, WIDTH)}
    layers = {"attention": {"qkv": matrix(LAYERS, WIDTH, 3 * WIDTH)}, "mlp": mlp}
    return {"embed": {"table": matrix(VOCAB, WIDTH)}, "layers": layers, "head": {"kernel": matrix(WIDTH, VOCAB)}}


@functools.partial(jax.jit, donate_argnames="cache")
def forward(params, cache, tokens, position):
    def layer(carried, each):
        (x, cache), (weights, index) = carried, each
        with jax.named_scope("attention"):
            q, k, v = jnp.split(jax.nn.standardize(x) @ weights["attention"]["qkv"], 3, axis=-1)
            cache = jax.lax.dynamic_update_slice(cache, jnp.stack([k, v])[None], (index, 0, position, 0))
            seen = jnp.arange(SLOTS) <= position + jnp.arange(len(x))[:, None]
            x += jax.nn.softmax(q @ cache[index, 0].T / WIDTH**0.5, where=seen) @ cache[index, 1]
        with jax.named_scope("mlp"):
            x += jax.nn.gelu(jax.nn.standardize(x) @ weights["mlp"]["up"]) @ weights["mlp"]["down"]
        return (x, cache), None

    with jax.named_scope("embed"):
        x = params["embed"]["table"][tokens]
    (x, cache), _ = jax.lax.scan(layer, (x, cache), (params["layers"], jnp.arange(LAYERS)))
    with jax.named_scope("head"):
        return cache, (x[-1:] @ params["head"]["kernel"]).argmax(-1)


def main(folder="profiles/plain_jax"):
    params, prompt, cache = make_params(), jnp.arange(PROMPT), jnp.zeros((LAYERS, 2, SLOTS, WIDTH))
    cache, token = forward(params, cache, prompt, 0)  # compile both shapes before the window
    cache, token = forward(params, cache, token, PROMPT)

    with decode_prof.Profiler(folder, steps=5) as profiler:
        with profiler.prefill(batch=1, tokens=PROMPT, cache_length=PROMPT) as step:
            cache, token = step.result(forward(params, cache, prompt, 0))
        for position in range(PROMPT, SLOTS):
            with profiler.generate(batch=1, tokens=1, cache_length=position + 1) as step:
                cache, token = step.result(forward(params, cache, token, position))

    for row in profiler.profile.layers:
        if row.phase == "generate" and row.depth == 0:
            print(f"{row.scope:16}{row.per_step_us:9.1f} us")
    print(f"Open {profiler.folder / 'report.html'}")


if __name__ == "__main__":
    main(*sys.argv[1:])
