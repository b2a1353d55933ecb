decoder_block: qwen3
base_num_decoder_layers: 36
base_emb_dim: 4096
base_mlp_dim: 12288
base_num_query_heads: 32
base_num_kv_heads: 8
head_dim: 128
vocab_size: 151936
mlp_activations: [silu, linear]
logits_via_embedding: false
normalization_layer_epsilon: 1.0e-6
rope_max_timescale: 1000000
max_position_embeddings: 40960
