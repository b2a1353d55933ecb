"""Reads the decoder's weights from a safetensors checkpoint."""

import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16, which safetensors asks it for by name)
import numpy as np
from safetensors import SafetensorError, safe_open

from decode_prof.config.schema import Architecture
from decode_prof.errors import InputError
from decode_prof.model import tensor_names
from decode_prof.model.hub import Repository

_INDEX = "model.safetensors.index.json"


class _Stored(NamedTuple):
    file: Path
    key: str
    dtype: str
    shape: tuple[int, ...]  # as (outputs, inputs)


class Checkpoint:
    def __init__(self, repository: Repository, model: Architecture) -> None:
        self._name, self._model = repository.name, model
        self._stored: dict[str, _Stored] = {}
        for path in _files(repository):
            try:
                with safe_open(path, framework="numpy") as file:
                    for key in file.keys():  # noqa: SIM118  (not a dict)
                        header, order = file.get_slice(key), -1 if tensor_names.TRANSPOSED.search(key) else 1
                        stored = _Stored(path, key, header.get_dtype(), tuple(header.get_shape()[::order]))
                        self._stored[tensor_names.bare(key)] = stored
            except (SafetensorError, OSError) as error:
                raise InputError(f"{path} is not a whole safetensors file ({error}). Download it again.") from error

    def check(self, shapes: Mapping[str, tuple[int, ...]]) -> None:
        """Refuses a missing, misshapen, quantized or surplus tensor, from the file headers alone."""
        for name, stored in self._stored.items():
            if stored.dtype not in ("F64", "F32", "F16", "BF16") and not tensor_names.UNUSED.search(name):
                raise InputError(
                    f"tensor {name} of {self._name} is quantized ({stored.dtype}), which is not supported."
                )
        used = {name for path, shape in shapes.items() for name in self._checked(path, shape)}
        if surplus := [name for name in self._stored if name not in used and not tensor_names.UNUSED.search(name)]:
            raise InputError(f"model {self._name} has the tensor {surplus[0]}, for which its config.json has no place.")
        if self._model.logits_via_embedding and "lm_head.weight" in self._stored:
            (embedding,) = tensor_names.tensors(self._model, "embed/kernel")
            if not np.array_equal(self._tensor("lm_head.weight", rows=1), self._tensor(embedding, rows=1)):
                raise InputError(
                    f"model {self._name} has a head of its own, but its config.json ties it to the embedding."
                )

    def read(self, path: str, shape: tuple[int, ...]) -> np.ndarray:
        parts = [self._tensor(name) for name in tensor_names.tensors(self._model, path)]
        return (parts[0] if len(parts) == 1 else np.concatenate(parts)).reshape(shape)

    def _tensor(self, name: str, rows: int | None = None) -> np.ndarray:
        stored = self._stored[name]
        with safe_open(stored.file, framework="numpy") as file:  # while it is open, the pages read stay in memory
            tensor: np.ndarray = file.get_slice(stored.key)[:rows] if rows else file.get_tensor(stored.key)
        return tensor.T if tensor_names.TRANSPOSED.search(name) else tensor

    def _checked(self, path: str, shape: tuple[int, ...]) -> list[str]:
        names = tensor_names.tensors(self._model, path)
        for name in names:
            if name not in self._stored:
                raise InputError(f"model {self._name} has no tensor {name}.")
        for name, rows in zip(names, self._rows(path, len(names), shape), strict=True):
            wanted = (rows, *shape[1:][-1:])
            if self._stored[name].shape != wanted:
                raise InputError(
                    f"tensor {name} of {self._name} has the shape {self._stored[name].shape}, "
                    f"but its config.json calls for {wanted}."
                )
        return names

    def _rows(self, path: str, parts: int, shape: tuple[int, ...]) -> list[int]:
        model = self._model
        if "/qkv/" in path and parts == 3:
            return [heads * model.head_dim for heads in (model.base_num_query_heads, *[model.base_num_kv_heads] * 2)]
        return [math.prod(shape[:-1] or shape) // parts] * parts


def _files(repository: Repository) -> Iterator[Path]:
    if single := repository.find("model.safetensors"):
        yield single
        return
    index = repository.read_json(_INDEX, "It has no model.safetensors either; only safetensors weights are read.")
    for name in sorted(set(index.get("weight_map", {}).values())):
        yield repository.require(Path(name).name)
