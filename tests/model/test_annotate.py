import copy
import pickle
import re

import jax
import jax.numpy as jnp
import pytest
from flax import nnx

import decode_prof
from tests.foreign import WIDTH, NnxModel


class Tied(nnx.Module):
    def __init__(self):
        rngs = nnx.Rngs(0)
        self.embed = nnx.Embed(9, 8, rngs=rngs)
        self.body = nnx.Sequential(nnx.Linear(8, 8, rngs=rngs), nnx.relu, nnx.LayerNorm(8, rngs=rngs))

    def __call__(self, tokens):
        return self.embed.attend(self.body(self.embed(tokens)))


def compiled(model, x):
    graph, state = nnx.split(model)
    program = jax.jit(lambda state, x: nnx.merge(graph, state)(x)).lower(state, x).compile()
    text = program.as_text()
    code = [re.sub(r"%[\w.-]+|, metadata=\{.*", "", line) for line in text.splitlines() if " = " in line]
    return (
        program(state, x),
        code,
        set(re.findall(r'op_name="jit\(<lambda>\)/([^"]*)"', text.replace("closed_call/", ""))),
    )


@pytest.mark.parametrize(
    ("make", "x", "names"),
    [
        (
            lambda: NnxModel(False),
            jnp.ones((2, WIDTH)),
            {"blocks_3/up/dot_general", "blocks_0/tanh", "head/dot_general"},
        ),
        (lambda: NnxModel(True), jnp.ones((2, WIDTH)), {"while/body/blocks/down/dot_general"}),
        (Tied, jnp.arange(3), {"embed/dot_general", "body/layers_0/dot_general"}),
    ],
)
def test_scopes_appear_and_nothing_else_changes(make, x, names):
    model = make()
    before = compiled(model, x)
    after = compiled(decode_prof.annotate(decode_prof.annotate(model)), x)
    assert ((before[0] == after[0]).all(), before[1]) == (True, after[1])
    assert names <= after[2] - before[2]


def test_an_annotated_model_still_copies_and_loads():
    model = decode_prof.annotate(Tied())
    nnx.update(model, nnx.state(Tied()))
    assert isinstance(model.embed, nnx.Embed)
    for clone in (copy.deepcopy(model), nnx.clone(model)):
        assert "embed/dot_general" in compiled(clone, jnp.arange(3))[2]
    norm = pickle.loads(pickle.dumps(model.body.layers[2]))
    assert (norm(jnp.arange(8.0)) == model.body.layers[2](jnp.arange(8.0))).all()
