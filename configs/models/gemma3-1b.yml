decoder_block: gemma3
base_num_decoder_layers: 26
base_emb_dim: 1152
base_mlp_dim: 6912
base_num_query_heads: 4
base_num_kv_heads: 1
head_dim: 256
vocab_size: 262144
mlp_activations: [gelu, linear]
logits_via_embedding: true
normalization_layer_epsilon: 1.0e-6
rope_max_timescale: 1000000
max_position_embeddings: 32768
sliding_window_size: 512
