decoder_block: qwen2
base_num_decoder_layers: 28
base_emb_dim: 3584
base_mlp_dim: 18944
base_num_query_heads: 28
base_num_kv_heads: 4
head_dim: 128
vocab_size: 152064
mlp_activations: [silu, linear]
logits_via_embedding: false
normalization_layer_epsilon: 1.0e-6
rope_max_timescale: 1000000
max_position_embeddings: 32768
