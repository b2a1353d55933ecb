decoder_block: gemma2
base_num_decoder_layers: 26
base_emb_dim: 2304
base_mlp_dim: 9216
base_num_query_heads: 8
base_num_kv_heads: 4
head_dim: 256
vocab_size: 256000
mlp_activations: [gelu, linear]
logits_via_embedding: true
normalization_layer_epsilon: 1.0e-6
rope_max_timescale: 10000
max_position_embeddings: 8192
sliding_window_size: 4096
attn_logits_soft_cap: 50
final_logits_soft_cap: 30
