"""The type and range of every config key. The defaults are in `configs/base.yml`."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta

Count = Annotated[int, Meta(ge=1, lt=2**31)]
Index = Annotated[int, Meta(ge=0, lt=2**31)]
Positive = Annotated[float, Meta(gt=0, le=1e30)]
Dtype = Literal["float32", "bfloat16", "float16"]
Block = Literal["llama2", "gpt2"]
Activations = Annotated[tuple[Literal["silu", "gelu", "gelu_exact", "relu", "linear"], ...], Meta(min_length=1)]


class Architecture(msgspec.Struct, frozen=True, kw_only=True):
    """The model's keys. A preset or checkpoint supplies them, and a config may override each."""

    decoder_block: Block
    base_num_decoder_layers: Count
    base_emb_dim: Count
    base_mlp_dim: Count
    base_num_query_heads: Count
    base_num_kv_heads: Count
    head_dim: Count
    vocab_size: Count
    mlp_activations: Activations
    logits_via_embedding: bool
    normalization_layer_epsilon: Positive
    rope_max_timescale: Positive | None = None
    max_position_embeddings: Count | None = None


class Config(msgspec.Struct, frozen=True, kw_only=True):
    model_name: Annotated[str, Meta(min_length=1)]
    random_weights: bool
    init_weights_seed: Index
    prompt: str | tuple[str, ...]
    max_prefill_predict_length: Count
    max_target_length: Count
    per_device_batch_size: Positive | None

    decode_sampling_strategy: Literal["greedy", "weighted", "topk", "nucleus", "composite"]
    decode_sampling_temperature: Positive
    decode_sampling_top_k: Index
    decode_sampling_nucleus_p: Annotated[float, Meta(ge=-1, le=1)]

    dtype: Dtype | None
    weight_dtype: Dtype | None
    steps_in_flight: Count | None

    profiler: Literal["xplane", ""]
    profiler_steps: Count
    skip_first_n_steps_for_profiler: Index
    profile_python: bool
    profiler_host_tracer_level: Annotated[int, Meta(ge=0, le=3)]
    profiler_hlo_proto: bool
    tpu_trace_mode: Literal["TRACE_ONLY_HOST", "TRACE_ONLY_XLA", "TRACE_COMPUTE", "TRACE_COMPUTE_AND_SYNC"] | None
    tpu_num_chips_to_profile_per_task: Count | None
    tpu_num_sparse_cores_to_trace: Index | None
    tpu_num_sparse_core_tiles_to_trace: Index | None
    profiler_advanced_configuration: dict[str, bool | int | str]

    base_output_directory: Annotated[str, Meta(min_length=1)]
    run_name: str

    model_keys: dict[str, object]  # the keys of Architecture that the config sets

    @property
    def generate_steps(self) -> int:
        return self.max_target_length - self.max_prefill_predict_length

    @property
    def prompts(self) -> tuple[str, ...]:
        """The texts to start from; none means random tokens."""
        if isinstance(self.prompt, str):
            return (self.prompt,) if self.prompt else ()
        return self.prompt


MODEL_KEYS = {field.name: field.type for field in msgspec.structs.fields(Architecture)}
KEYS = {field.name: field.type for field in msgspec.structs.fields(Config) if field.name != "model_keys"} | {
    key: kind | None for key, kind in MODEL_KEYS.items()
}
