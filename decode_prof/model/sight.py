"""Which slots of the cache a query may see, for every attention kernel."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

NO_WINDOW = 2**30
MASKED = -1e30  # finite, since a padding token sees nothing and must not make NaNs


class Sight(NamedTuple):
    """A group's queries are ordered by token and then by head, so row r belongs to slot start + r // group_size."""

    start: jax.Array
    padding: jax.Array  # [batch * groups]
    window: jax.Array | np.ndarray
    group_size: int

    def mask(self, query_slots: jax.Array, slots: int) -> jax.Array:
        """[batch * groups, queries, slots]"""
        return visible(query_slots[:, None], jnp.arange(slots), self.padding[:, None, None], self.window)


def visible(query_slot: jax.Array, slot: jax.Array, padding: jax.Array, window: jax.Array | np.ndarray) -> jax.Array:
    return (slot <= query_slot) & (slot > query_slot - window) & (slot >= padding)
