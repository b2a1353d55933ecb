"""The commands, which tie the packages together."""
