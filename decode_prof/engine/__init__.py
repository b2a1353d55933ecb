"""Compiled prefill and generate, with prompts and sampling. It knows nothing of the window."""
