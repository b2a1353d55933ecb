"""The window: marks and times the steps of any JAX loop, and traces a few of them."""
