decoder_block: llama2
base_num_decoder_layers: 80
base_emb_dim: 8192
base_mlp_dim: 28672
base_num_query_heads: 64
base_num_kv_heads: 8
head_dim: 128
vocab_size: 128256
mlp_activations: [silu, linear]
logits_via_embedding: false
normalization_layer_epsilon: 1.0e-5
rope_max_timescale: 500000
max_position_embeddings: 131072
rope_type: llama3.1
