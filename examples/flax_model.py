"""A recurrent language model in Flax NNX, which has no scopes until `annotate` gives it some.

python examples/flax_model.py [RUN_FOLDER]
"""

import sys

import jax
import jax.numpy as jnp
from flax import nnx

import decode_prof

LAYERS, WIDTH, VOCAB, BATCH = 3, 256, 1024, 4


class Block(nnx.Module):
    def __init__(self, rngs):
        self.norm = nnx.LayerNorm(WIDTH, rngs=rngs)
        self.cell = nnx.GRUCell(WIDTH, WIDTH, rngs=rngs)

    def __call__(self, memory, x):
        memory, update = self.cell(memory, self.norm(x))
        return memory, x + update


class Model(nnx.Module):
    def __init__(self, rngs):
        self.embed = nnx.Embed(VOCAB, WIDTH, rngs=rngs)
        self.blocks = nnx.List([Block(rngs) for _ in range(LAYERS)])
        self.head = nnx.Linear(WIDTH, VOCAB, rngs=rngs)

    def __call__(self, memories, tokens):
        x, updated = self.embed(tokens), []
        for block, memory in zip(self.blocks, memories, strict=True):
            memory, x = block(memory, x)
            updated.append(memory)
        return updated, self.head(x)


def main(folder="profiles/flax_model"):
    graph, state = nnx.split(decode_prof.annotate(Model(nnx.Rngs(0))))  # split once: nnx.jit would on every step

    @jax.jit
    def forward(state, memories, tokens):
        return nnx.merge(graph, state)(memories, tokens)

    @jax.jit
    @jax.named_scope("sample")
    def sample(logits):
        return logits.argmax(-1)

    memories, logits = forward(state, [jnp.zeros((BATCH, WIDTH))] * LAYERS, jnp.arange(BATCH))
    tokens = sample(logits)

    with decode_prof.Profiler(folder, steps=5, skip=2, profile_shapes=True) as profiler:
        for _ in range(50):
            with profiler.generate(tokens=BATCH) as step:
                with step.forward(), step.launch("forward", (memories, tokens), batch=BATCH):
                    memories, logits = forward(state, memories, tokens)
                with step.sample():
                    tokens = step.result(sample(logits))
    print(f"See: decode-prof table {profiler.folder}")


if __name__ == "__main__":
    main(*sys.argv[1:])
