"""How heads, MLP columns and the vocabulary are dealt out to tensor-parallel shards, evenly or not."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from decode_prof.config.schema import Architecture

PADDING = -1
DATA, TENSOR = "data", "tensor"  # the mesh's axes


class Axis(NamedTuple):
    """One dimension of a weight."""

    size: int  # in the model itself
    take: np.ndarray | None = None  # if it is sharded: the index behind each stored entry, shard after shard

    @property
    def stored(self) -> int:
        return self.size if self.take is None else len(self.take)

    @property
    def indices(self) -> np.ndarray:
        return np.arange(self.size) if self.take is None else self.take


@dataclass(frozen=True)
class Layout:
    """A shard holds whole groups, each a KV head with some of its query heads.

    Where the KV heads do not divide among the shards, each is repeated with its query heads split among the copies.
    Heads and columns that only fill up a shard have zero weights, so they change no result.
    """

    model: Architecture
    shards: int

    @property
    def groups(self) -> int:
        """On one shard."""
        return self._grouping(self._copies)[0]

    @property
    def group_size(self) -> int:
        return self._grouping(self._copies)[1]

    def qkv(self) -> Axis:
        queries, kv = self.model.base_num_query_heads, self.model.base_num_kv_heads
        query_heads, kv_heads = self._heads()
        parts = query_heads, _shifted(kv_heads, queries), _shifted(kv_heads, queries + kv)
        return self._of_heads(queries + 2 * kv, np.concatenate(parts, axis=1))

    def attended(self) -> Axis:
        return self._of_heads(self.model.base_num_query_heads, self._heads()[0])

    def split(self, size: int, parts: int = 1) -> Axis:
        """An axis of `parts` blocks of `size`, where each shard needs the same columns of every block."""
        columns = np.arange(-(-size // self.shards) * self.shards).reshape(self.shards, -1)
        columns[columns >= size] = PADDING
        return self._axis(
            size * parts, np.concatenate([_shifted(columns, part * size) for part in range(parts)], axis=1)
        )

    def _grouping(self, copies: int) -> tuple[int, int]:
        kv = self.model.base_num_kv_heads
        return -(-kv * copies // self.shards), -(-self.model.base_num_query_heads // kv // copies)

    @property
    def _copies(self) -> int:
        """The number that leaves a shard the fewest rows of weights."""

        def rows(copies: int) -> int:
            groups, size = self._grouping(copies)
            return groups * (size + 1)

        return min(range(1, self.shards + 1), key=rows)

    def _heads(self) -> tuple[np.ndarray, np.ndarray]:
        """The query heads and the KV heads of each shard."""
        model = self.model
        per_kv = model.base_num_query_heads // model.base_num_kv_heads
        kv, copy = np.divmod(np.arange(self.shards * self.groups), self._copies)
        within = copy[:, None] * self.group_size + np.arange(self.group_size)
        real = kv < model.base_num_kv_heads
        queries = np.where(real[:, None] & (within < per_kv), kv[:, None] * per_kv + within, PADDING)
        return queries.reshape(self.shards, -1), np.where(real, kv, PADDING).reshape(self.shards, -1)

    def _of_heads(self, count: int, heads: np.ndarray) -> Axis:
        width, heads = self.model.head_dim, heads[..., None]
        return self._axis(count * width, np.where(heads == PADDING, PADDING, heads * width + np.arange(width)))

    def _axis(self, size: int, take: np.ndarray) -> Axis:
        return Axis(size, take.ravel() if self.shards > 1 else None)


def _shifted(indices: np.ndarray, offset: int) -> np.ndarray:
    return np.where(indices == PADDING, PADDING, indices + offset)
