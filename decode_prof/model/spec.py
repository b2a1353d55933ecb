"""All that shapes the compiled program, and the description of a weight that follows from it. It needs no JAX."""

from dataclasses import dataclass
from typing import Literal

from decode_prof.config.schema import Architecture, Config
from decode_prof.model.families import FAMILIES, Family
from decode_prof.model.layout import Axis, Layout

Kernel = Literal["dot_product", "flash", "cudnn_flash_jax"]
FUSED: dict[str, Kernel] = {"tpu": "flash", "cuda": "cudnn_flash_jax"}  # by platform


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

    @classmethod
    def of(cls, config: Config, model: Architecture, platform: str, kernel: Kernel = "dot_product") -> "Spec":
        """`config` is one that `sizes.resolved` has filled in."""
        return cls(
            model,
            str(config.dtype),
            str(config.weight_dtype),
            platform,
            one_row=config.batch == config.ici_data_parallelism,
            shards=config.ici_tensor_parallelism,
            int8_weights=config.quantization == "int8",
            int8_cache=config.quantize_kvcache,
            scan=config.scan_layers,
            kernel=kernel,
        )

    @property
    def family(self) -> Family:
        return FAMILIES[self.model.decoder_block]

    @property
    def layout(self) -> Layout:
        return Layout(self.model, self.shards)

    @property
    def width(self) -> Axis:
        return Axis(self.model.base_emb_dim)

    @property
    def cache_dtype(self) -> str:
        """XLA:CPU rewrites a whole 16-bit cache to update one slot, so there its values are held in 32 bits."""
        return "int8" if self.int8_cache else "float32" if self.platform == "cpu" else self.dtype

    def cache_slots(self, length: int) -> int:
        return -(-length // 128) * 128 if self.kernel == "flash" else length  # it reads whole blocks
