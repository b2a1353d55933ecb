decoder_block: qwen2
base_num_decoder_layers: 28
base_emb_dim: 1536
base_mlp_dim: 8960
base_num_query_heads: 12
base_num_kv_heads: 2
head_dim: 128
vocab_size: 151936
mlp_activations: [silu, linear]
logits_via_embedding: true
normalization_layer_epsilon: 1.0e-6
rope_max_timescale: 1000000
max_position_embeddings: 32768
