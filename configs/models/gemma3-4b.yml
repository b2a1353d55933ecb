decoder_block: gemma3
base_num_decoder_layers: 34
base_emb_dim: 2560
base_mlp_dim: 10240
base_num_query_heads: 8
base_num_kv_heads: 4
head_dim: 256
vocab_size: 262208
mlp_activations: [gelu, linear]
logits_via_embedding: true
normalization_layer_epsilon: 1.0e-6
rope_max_timescale: 1000000
max_position_embeddings: 131072
sliding_window_size: 1024
rope_linear_scaling_factor: 8
