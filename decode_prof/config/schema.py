"""The type and range of every config key. The defaults are in `configs/base.yml`."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta

Count = Annotated[int, Meta(ge=1, lt=2**31)]
Width = Annotated[int, Meta(ge=1, le=2**20)]
Few = Annotated[int, Meta(ge=1, le=2**12)]
Index = Annotated[int, Meta(ge=0, lt=2**31)]
Positive = Annotated[float, Meta(gt=0, le=1e30)]
Dtype = Literal["float32", "bfloat16", "float16"]
Block = Literal["gpt2", "llama2", "mistral", "mixtral", "qwen2", "qwen3", "qwen3_moe", "gemma2", "gemma3"]
Parallelism = Annotated[int, Meta(ge=-1, lt=2**20)]
Cap = Annotated[float, Meta(ge=0, le=1e30)]
Activations = Annotated[tuple[Literal["silu", "gelu", "gelu_exact", "relu", "linear"], ...], Meta(min_length=1)]


class Architecture(msgspec.Struct, frozen=True, kw_only=True):
    """The model's keys. A preset or checkpoint supplies them, and a config may override each."""

    decoder_block: Block
    base_num_decoder_layers: Few
    base_emb_dim: Width
    base_mlp_dim: Width
    base_num_query_heads: Few
    base_num_kv_heads: Few
    head_dim: Few
    vocab_size: Width
    mlp_activations: Activations
    logits_via_embedding: bool = False
    normalization_layer_epsilon: Positive
    max_position_embeddings: Count | None = None

    attention_bias: bool = False
    mlp_bias: bool = False
    use_qk_norm: bool = False
    use_post_attn_norm: bool = False
    use_post_ffw_norm: bool = False
    query_pre_attn_scalar: Positive | None = None
    attn_logits_soft_cap: Cap = 0
    final_logits_soft_cap: Cap = 0
    sliding_window_size: Index = 0
    sliding_window_pattern: Annotated[tuple[Literal["local", "global"], ...], Meta(min_length=1)] = ("local",)

    rope_max_timescale: Positive = 10000
    local_rope_max_timescale: Positive | None = None
    rope_linear_scaling_factor: Positive = 1
    rope_type: Literal["default", "llama3.1"] = "default"
    rope_scaling_factor: Positive = 8
    rope_low_freq_factor: Positive = 1
    rope_high_freq_factor: Positive = 4
    original_max_position_embeddings: Count = 8192

    num_experts: Few = 1
    num_experts_per_tok: Count = 1
    base_moe_mlp_dim: Width | None = None
    norm_topk_prob: bool = True

    @property
    def mlp_dim(self) -> int:
        """Of the dense MLP, or of one expert."""
        return (self.num_experts > 1 and self.base_moe_mlp_dim) or self.base_mlp_dim


class Config(msgspec.Struct, frozen=True, kw_only=True):
    model_name: Annotated[str, Meta(min_length=1)]
    random_weights: bool
    init_weights_seed: Index
    prompt: str | tuple[str, ...]
    max_prefill_predict_length: Count
    max_target_length: Count
    per_device_batch_size: Positive | None
    autoregressive_decode_assert: str

    decode_sampling_strategy: Literal["greedy", "weighted", "topk", "nucleus", "composite"]
    decode_sampling_temperature: Positive
    decode_sampling_top_k: Index
    decode_sampling_nucleus_p: Annotated[float, Meta(ge=-1, le=1)]

    dtype: Dtype | None
    weight_dtype: Dtype | None
    quantization: Literal["", "int8"]
    quantize_kvcache: bool
    scan_layers: bool
    attention: Literal["autoselected", "dot_product", "flash", "cudnn_flash_jax", "cudnn_flash_te"]
    use_chunked_prefill: bool
    prefill_chunk_size: Count
    prefill_repeats: Few | None
    steps_in_flight: Count | None
    jax_cache_dir: str

    ici_tensor_parallelism: Parallelism
    ici_data_parallelism: Parallelism
    coordinator_address: str
    num_processes: Count | None
    process_id: Index | None

    profiler: Literal["xplane", "nsys", ""]
    profiler_steps: Count
    skip_first_n_steps_for_profiler: Index
    profile_periodically_period: Annotated[int, Meta(ge=-1, lt=2**31)]
    profile_shapes: bool
    profile_python: bool
    profiler_host_tracer_level: Annotated[int, Meta(ge=0, le=3)]
    profiler_hlo_proto: bool
    tpu_trace_mode: Literal["TRACE_ONLY_HOST", "TRACE_ONLY_XLA", "TRACE_COMPUTE", "TRACE_COMPUTE_AND_SYNC"] | None
    tpu_num_chips_to_profile_per_task: Count | None
    tpu_num_sparse_cores_to_trace: Index | None
    tpu_num_sparse_core_tiles_to_trace: Index | None
    profiler_advanced_configuration: dict[str, bool | int | str]
    peaks_file: str

    base_output_directory: Annotated[str, Meta(min_length=1)]
    run_name: str

    device: str
    network_device: str
    calibration_max_step_ms: Positive

    model_keys: dict[str, object]  # the keys of Architecture that the config sets

    @property
    def generate_steps(self) -> int:
        return self.max_target_length - self.max_prefill_predict_length

    @property
    def batch(self) -> int:
        """Once `sizes.resolved` has filled it in."""
        return round((self.per_device_batch_size or 0) * self.ici_data_parallelism * self.ici_tensor_parallelism)

    @property
    def prefill_chunks(self) -> list[int]:
        """The length of each part of the padded prompt that runs as one program."""
        size = self.prefill_chunk_size if self.use_chunked_prefill else self.max_prefill_predict_length
        whole, rest = divmod(self.max_prefill_predict_length, size)
        return [size] * whole + [rest] * bool(rest)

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
