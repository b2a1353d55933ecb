# GPT-2 (124M) with its real weights and tokenizer. The first run downloads about 550 MB from Hugging Face.
model_name: openai-community/gpt2
prompt: The best way to find out where the time goes is to
max_prefill_predict_length: 32
max_target_length: 96
