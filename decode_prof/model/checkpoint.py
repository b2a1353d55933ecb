"""Maps the tensors of a safetensors checkpoint onto the decoder's weights."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16, which safetensors asks it for by name)
import numpy as np
from safetensors import SafetensorError, safe_open

from decode_prof.config.schema import Block
from decode_prof.errors import InputError
from decode_prof.model.hub import Repository

# Our module or weight, and the checkpoint's tensors that are stacked to make it. {} is the layer's number.
_TENSORS: dict[Block, dict[str, tuple[str, ...]]] = {
    "gpt2": {
        "embed/tokens": ("wte",),
        "embed/positions": ("wpe",),
        "layer_{}/attention_norm": ("h.{}.ln_1",),
        "layer_{}/attention/qkv": ("h.{}.attn.c_attn",),
        "layer_{}/attention/output": ("h.{}.attn.c_proj",),
        "layer_{}/mlp_norm": ("h.{}.ln_2",),
        "layer_{}/mlp/up": ("h.{}.mlp.c_fc",),
        "layer_{}/mlp/down": ("h.{}.mlp.c_proj",),
        "final_norm": ("ln_f",),
        "lm_head": ("lm_head",),
    },
    "llama2": {
        "embed/tokens": ("embed_tokens",),
        "layer_{}/attention_norm": ("layers.{}.input_layernorm",),
        "layer_{}/attention/qkv": tuple(f"layers.{{}}.self_attn.{part}_proj" for part in "qkv"),
        "layer_{}/attention/output": ("layers.{}.self_attn.o_proj",),
        "layer_{}/mlp_norm": ("layers.{}.post_attention_layernorm",),
        "layer_{}/mlp/up": ("layers.{}.mlp.gate_proj", "layers.{}.mlp.up_proj"),
        "layer_{}/mlp/down": ("layers.{}.mlp.down_proj",),
        "final_norm": ("norm",),
        "lm_head": ("lm_head",),
    },
}
_STORED_TRANSPOSED = re.compile(r"\.c_\w+\.weight")  # GPT-2's projections are [inputs, outputs]
_INDEX = "model.safetensors.index.json"


class Checkpoint:
    def __init__(self, repository: Repository, block: Block) -> None:
        self._name = repository.name
        self._tensors = _TENSORS[block]
        self._files: dict[str, tuple[Any, str]] = {}
        for path in _files(repository):
            try:
                file = safe_open(path, framework="numpy")
            except (SafetensorError, OSError) as error:
                raise InputError(f"{path} is not a whole safetensors file ({error}). Download it again.") from error
            for key in file.keys():  # noqa: SIM118  (not a dict)
                self._files[key.removeprefix("transformer.").removeprefix("model.")] = file, key

    def check(self, path: str, shape: tuple[int, ...]) -> None:
        """Refuses a missing or misshapen weight, from the file headers alone."""
        names, shapes = self._names(path), []
        for name in names:
            if name not in self._files:
                raise InputError(f"model {self._name} has no tensor {name}.")
            file, key = self._files[name]
            stored = file.get_slice(key)
            if stored.get_dtype() not in ("F64", "F32", "F16", "BF16"):
                raise InputError(f"tensor {name} of {self._name} is quantized ({stored.get_dtype()}): not supported.")
            shapes.append(tuple(stored.get_shape()[:: -1 if _STORED_TRANSPOSED.search(name) else 1]))
        if any(part[1:] != shape[1:] for part in shapes) or sum(sum(part[:1]) for part in shapes) != shape[0]:
            raise InputError(
                f"{' + '.join(names)} of {self._name} has shape {' + '.join(map(str, shapes))}, "
                f"but its config.json calls for {shape}."
            )

    def read(self, path: str, dtype: np.dtype[Any]) -> np.ndarray:
        parts = []
        for name in self._names(path):
            file, key = self._files[name]
            tensor = file.get_tensor(key).astype(dtype, copy=False)
            parts.append(tensor.T if _STORED_TRANSPOSED.search(name) else tensor)
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def _names(self, path: str) -> list[str]:
        layer = re.findall(r"^layer_(\d+)", path)
        template = re.sub(r"^layer_\d+", "layer_{}", path)
        modules = self._tensors.get(template) or self._tensors[template.rpartition("/")[0]]
        return [f"{module.format(*layer)}.{'bias' if path.endswith('bias') else 'weight'}" for module in modules]


def _files(repository: Repository) -> Iterator[Path]:
    if single := repository.find("model.safetensors"):
        yield single
        return
    index = repository.read_json(_INDEX, "It has no model.safetensors either; only safetensors weights are read.")
    for name in sorted(set(index.get("weight_map", {}).values())):
        yield repository.require(Path(name).name)
