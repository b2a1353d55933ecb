"""The loop of docs/tutorial.md: a stack of MLPs in bfloat16, which on a CPU is slower than it should be.

python examples/slow_bfloat16.py RUN_FOLDER [--fixed]
"""

import sys

import jax
import jax.numpy as jnp

import decode_prof

LAYERS, WIDTH, FIXED = 6, 1024, "--fixed" in sys.argv


def product(x, kernel):
    if FIXED:  # given two rows, and asked for float32, XLA:CPU has a kernel that reads bfloat16 as it is
        return jnp.dot(jnp.pad(x, ((0, 1), (0, 0))), kernel, preferred_element_type=jnp.float32)[:1].astype(x.dtype)
    return x @ kernel


@jax.jit
def generate(params, x):
    for number, layer in enumerate(params["layers"]):
        with jax.named_scope(f"layer_{number}"):
            with jax.named_scope("up"):
                hidden = jax.nn.gelu(product(x, layer["up"]["kernel"]))
            with jax.named_scope("down"):
                x = jnp.tanh(x + product(hidden, layer["down"]["kernel"]))
    return x


def weights(seed, *shape):
    return {"kernel": (jax.random.normal(jax.random.key(seed), shape) / shape[0] ** 0.5).astype(jnp.bfloat16)}


layers = [{"up": weights(n, WIDTH, 4 * WIDTH), "down": weights(~n, 4 * WIDTH, WIDTH)} for n in range(LAYERS)]
params = {"layers": layers}
x = generate(params, jnp.ones((1, WIDTH), jnp.bfloat16))  # compile before the window
print("The first step gives", x[0, :3])

with decode_prof.Profiler(sys.argv[1], steps=5) as profiler:
    for _ in range(40):
        with profiler.generate(batch=1, tokens=1) as step:
            x = step.result(generate(params, x))
