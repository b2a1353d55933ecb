# Every key, with its default. Override any of them in a file of your own, as M_<KEY> in the environment, or as
# key=value on the command line. A file may name one parent with `base_config: other.yml`.

# ---- What to run ----

# A preset in configs/models/ (random weights, UTF-8 bytes as tokens, nothing downloaded),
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
# How many steps the host launches before it waits for the oldest. null: 1 on CPU, where the host and the device
# share cores, and 2 on an accelerator, so that the device never waits for a launch.
steps_in_flight: null

# ---- The window ----

# xplane, or "" to time the steps without a trace.
profiler: xplane
# How many generate steps to trace, besides prefill.
profiler_steps: 5
# Generate steps to pass over first. Prefill then gets a capture of its own.
skip_first_n_steps_for_profiler: 0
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

# ---- Where results go: <base_output_directory>/<device>/<model>/<run_name>/ ----

base_output_directory: profiles
# Empty: the date and time. If the folder exists, the run takes a numbered name beside it.
run_name: ""

# ---- The model's shape. null: as the preset or checkpoint says. Only random weights can be reshaped. ----

# The family, which sets the kind of norm, positions and biases: llama2 or gpt2.
decoder_block: null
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
normalization_layer_epsilon: null
# RoPE's theta.
rope_max_timescale: null
# The longest sequence that the model has positions for.
max_position_embeddings: null
