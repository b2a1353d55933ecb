decoder_block: qwen2
base_num_decoder_layers: 48
base_emb_dim: 5120
base_mlp_dim: 13824
base_num_query_heads: 40
base_num_kv_heads: 8
head_dim: 128
vocab_size: 152064
mlp_activations: [silu, linear]
logits_via_embedding: false
normalization_layer_epsilon: 1.0e-6
rope_max_timescale: 1000000
max_position_embeddings: 32768
