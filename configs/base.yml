# Every key, with its default. Override any of them in a file of your own, as M_<KEY> in the environment, or as
# key=value on the command line. A file may name one parent with `base_config: other.yml`.

# ---- What to run ----

# A preset in configs/models/ or the path of a file like them (random weights, UTF-8 bytes as tokens, no download),
# or a Hugging Face id or local folder (its own weights and tokenizer).
model_name: llama-tiny
# With an id or a folder: read only its config.json, and make random weights of that shape.
random_weights: false
# Seeds random weights, random prompts and sampling.
init_weights_seed: 0
# A text, or a list of texts that the batch's rows take in turn.
# Empty fills max_prefill_predict_length with random tokens, different in each row.
prompt: ""
# Prompts are padded to this many tokens. A longer prompt is refused, never cut.
max_prefill_predict_length: 64
# The padded prompt plus the number of generate steps. An end token ends the text, not the loop.
max_target_length: 128
# Times the devices in the mesh, it gives the batch. null: one row for each prompt.
per_device_batch_size: null
# If set, the run exits 1 unless the first row's generated text starts with this.
autoregressive_decode_assert: ""

# ---- Sampling ----

# greedy, weighted (temperature only), topk, nucleus, or composite (top-k, then nucleus).
decode_sampling_strategy: greedy
# Divides the logits, in every strategy but greedy.
decode_sampling_temperature: 1.0
# For topk and composite: how many of the likeliest tokens stay.
decode_sampling_top_k: 0
# For nucleus and composite: the probability mass that stays, above 0 and up to 1.
decode_sampling_nucleus_p: -1

# ---- How it runs ----

# Activations and the KV cache: float32, bfloat16 or float16. null: float32 on CPU, bfloat16 on an accelerator.
dtype: null
# Stored weights. null: as dtype.
weight_dtype: null
# int8 stores the layers' projections in 8 bits, with a scale for each output. The embedding and head stay as they are.
quantization: ""
# Store the KV cache in 8 bits, with a scale for each token and head.
quantize_kvcache: false
# Run the layers as one lax.scan, which compiles sooner.
scan_layers: false
# dot_product (plain products), flash (Pallas, on TPU), cudnn_flash_jax or cudnn_flash_te (both cuDNN through JAX,
# on NVIDIA), or autoselected: the platform's fused kernel where it fits the model, and otherwise plain products.
attention: autoselected
# Run prefill as one program call for each prefill_chunk_size tokens.
use_chunked_prefill: false
prefill_chunk_size: 256
# How often prefill is timed. The further ones come after the last generate step.
# null: 5 times in a sweep and on an accelerator, where tracing slows the first. Otherwise once.
prefill_repeats: null
# How many steps the host launches before it waits for the oldest. null: 1 on CPU, where the host and the device
# share cores, and 2 on an accelerator, so that the device never waits for a launch.
steps_in_flight: null
# A folder for JAX's persistent compile cache. Empty: none.
jax_cache_dir: ""

# ---- Devices and hosts ----

# The mesh. Their product is the number of devices used; one of them may be -1, for all that remain.
ici_tensor_parallelism: 1
ici_data_parallelism: 1
# For several hosts, run the same command on each. auto lets JAX find the cluster (a TPU pod, Slurm).
# Otherwise give process 0's HOST:PORT, the number of processes, and each one's own id.
coordinator_address: ""
num_processes: null
process_id: null

# ---- The window ----

# xplane; nsys, to mark the window for Nsight Systems; or "" to time the steps without a trace.
profiler: xplane
# How many generate steps to trace, besides prefill.
profiler_steps: 5
# Generate steps to pass over first. Prefill then gets a capture of its own.
skip_first_n_steps_for_profiler: 0
# If positive, a further window starts after each so many generate steps, in a capture of its own.
profile_periodically_period: -1
# Record the shapes and types of each traced launch's arguments, on its marker and in run.json.
profile_shapes: false
# Trace Python calls too. It can make a short step several times slower.
profile_python: false
# JAX's host_tracer_level, 0 to 3. Level 0 drops the markers and all CPU ops, so no tables can be made.
profiler_host_tracer_level: 2
# JAX's enable_hlo_proto. Without the HLO, ops on CPU have no scopes.
profiler_hlo_proto: true
# JAX's TPU options; null leaves JAX's default. The mode is TRACE_ONLY_HOST, TRACE_ONLY_XLA, TRACE_COMPUTE or
# TRACE_COMPUTE_AND_SYNC.
tpu_trace_mode: null
tpu_num_chips_to_profile_per_task: null
tpu_num_sparse_cores_to_trace: null
tpu_num_sparse_core_tiles_to_trace: null
# Any other entry of JAX's advanced_configuration, such as {gpu_max_activity_api_events: 4000000}.
# JAX does not report a misspelt name here.
profiler_advanced_configuration: {}
# A YAML file of devices' peaks, which come before the packaged and the measured ones. docs/floors.md has its form.
peaks_file: ""

# ---- Where results go: <base_output_directory>/<device>/<model>/<run_name>/ ----

# A folder, or an fsspec URL such as gs://bucket/profiles. Several hosts must all reach it.
base_output_directory: profiles
# Empty: the date and time. If the folder exists, the run takes a numbered name beside it.
run_name: ""

# ---- calibrate and predict, whose tables are under base_output_directory ----

# The folder under compute/. Empty: calibrate takes JAX's name for the device, and predict the only one with tables.
# For predict it may also be a device with only peaks, such as TPU v5e.
device: ""
# The folder under network/ that predict reads. Empty: the device's own, or the only one whose name starts with that.
network_device: ""
# The grid reaches as far as memory does, but goes no further beyond a step of the shortened model that took this long.
calibration_max_step_ms: 400

# ---- The model's shape. null: as the preset or checkpoint says. Only random weights can be reshaped. ----

# The family, which sets the kind of norm and positions, and the usual values of the keys further down:
# gpt2, llama2 (Llama 3 too), mistral, mixtral, qwen2, qwen3, qwen3_moe, gemma2 or gemma3.
decoder_block: null
# The numbers of layers, heads and tokens, and the widths of the model, its MLP and a head.
base_num_decoder_layers: null
base_emb_dim: null
base_mlp_dim: null
base_num_query_heads: null
base_num_kv_heads: null
head_dim: null
vocab_size: null
# One projection for each entry, multiplied together: [silu, linear] is SwiGLU.
# Entries: silu, gelu (tanh form), gelu_exact, relu, linear.
mlp_activations: null
# Whether the head shares the embedding's weights.
logits_via_embedding: null
# Added to the variance in every norm.
normalization_layer_epsilon: null
# The longest sequence that the model has positions for.
max_position_embeddings: null
# Whether the projections have biases.
attention_bias: null
mlp_bias: null
# Further norms: on each head's queries and keys, and on the results of attention and of the MLP.
use_qk_norm: null
use_post_attn_norm: null
use_post_ffw_norm: null
# Scores are divided by its square root. Usually head_dim.
query_pre_attn_scalar: null
# Scores and logits are squashed with tanh to within these; 0 is no cap.
attn_logits_soft_cap: null
final_logits_soft_cap: null
# How many tokens a local layer sees; 0 is all. The pattern repeats over the layers, as in [local, global].
sliding_window_size: null
sliding_window_pattern: null
# RoPE's theta and the factor that stretches its positions. Local layers with a theta of their own are not stretched.
rope_max_timescale: null
rope_linear_scaling_factor: null
local_rope_max_timescale: null
# default, or llama3.1 with the four keys after it.
rope_type: null
rope_scaling_factor: null
rope_low_freq_factor: null
rope_high_freq_factor: null
original_max_position_embeddings: null
# A mixture of experts: how many there are, how many a token takes, their width (otherwise base_mlp_dim),
# and whether the chosen experts' weights are scaled to sum to 1.
num_experts: null
num_experts_per_tok: null
base_moe_mlp_dim: null
norm_topk_prob: null
