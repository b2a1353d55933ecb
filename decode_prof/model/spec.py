"""All that shapes the compiled program, and the description of a weight that follows from it."""

from dataclasses import dataclass
from typing import Any, Literal

from flax import nnx

from decode_prof.config.schema import Architecture
from decode_prof.model.families import FAMILIES, Family
from decode_prof.model.layout import Axis, Layout

Kernel = Literal["dot_product", "flash", "cudnn_flash_jax"]


@dataclass(frozen=True, eq=False)
class Weight:
    """Stands where an array will. Its sharding, its size and its random values all come from this."""

    axes: tuple[Axis, ...]
    dtype: str
    fill: float | None = None  # its value among random weights, unless it is drawn
    streamed: bool = False  # stored as `products.for_streaming` makes it


@dataclass(frozen=True)
class Spec:
    model: Architecture
    dtype: str
    weight_dtype: str
    platform: str
    one_row: bool = False  # a generate step has one sequence on a device
    shards: int = 1
    int8_weights: bool = False
    int8_cache: bool = False
    scan: bool = False
    kernel: Kernel = "dot_product"

    @property
    def family(self) -> Family:
        return FAMILIES[self.model.decoder_block]

    @property
    def layout(self) -> Layout:
        return Layout(self.model, self.shards)

    @property
    def width(self) -> Axis:
        return Axis(self.model.base_emb_dim)

    def weight(self, *axes: Axis, dtype: str = "", fill: float | None = None, streamed: bool = False) -> nnx.Param[Any]:
        return nnx.Param(Weight(axes, dtype or self.weight_dtype, fill, streamed))
