# A Llama-style model of 21M parameters, small enough to profile in seconds on a laptop.
decoder_block: llama2
base_num_decoder_layers: 4
base_emb_dim: 512
base_mlp_dim: 1536
base_num_query_heads: 8
base_num_kv_heads: 4
head_dim: 64
vocab_size: 8192
mlp_activations: [silu, linear]
logits_via_embedding: false
normalization_layer_epsilon: 1.0e-5
rope_max_timescale: 10000
max_position_embeddings: 131072
