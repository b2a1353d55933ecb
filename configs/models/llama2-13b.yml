decoder_block: llama2
base_num_decoder_layers: 40
base_emb_dim: 5120
base_mlp_dim: 13824
base_num_query_heads: 40
base_num_kv_heads: 40
head_dim: 128
vocab_size: 32000
mlp_activations: [silu, linear]
logits_via_embedding: false
normalization_layer_epsilon: 1.0e-5
rope_max_timescale: 10000
max_position_embeddings: 4096
