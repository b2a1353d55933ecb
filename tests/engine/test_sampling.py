import jax.numpy as jnp
import numpy as np
import pytest

from decode_prof.config.load import load
from decode_prof.engine.sampling import sample

LOGITS = jnp.log(jnp.tile(jnp.array([0.1, 0.4, 0.2, 0.3]), (8000, 1)))


def config(**keys):
    return load("base.yml", {f"decode_sampling_{key}": value for key, value in keys.items()})


@pytest.mark.parametrize(
    ("keys", "odds"),
    [
        ({"strategy": "greedy"}, [0, 1, 0, 0]),
        ({"strategy": "weighted"}, [1, 4, 2, 3]),
        ({"strategy": "weighted", "temperature": 0.5}, [1, 16, 4, 9]),
        ({"strategy": "topk", "top_k": 2}, [0, 4, 0, 3]),
        ({"strategy": "nucleus", "nucleus_p": 0.75}, [0, 4, 2, 3]),
        ({"strategy": "composite", "top_k": 3, "nucleus_p": 0.75}, [0, 4, 0, 3]),
    ],
)
def test_tokens_follow_the_strategy(keys, odds):
    shares = np.bincount(sample(LOGITS, 3, config(**keys)), minlength=4) / len(LOGITS)
    assert shares == pytest.approx(np.array(odds) / sum(odds), abs=0.02)
    assert list(shares == 0) == [odd == 0 for odd in odds]


def test_each_step_draws_afresh_and_repeatably():
    first, again, following = (sample(LOGITS, slot, config(strategy="weighted")).tolist() for slot in (3, 3, 4))
    assert first == again != following
