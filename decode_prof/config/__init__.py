"""Flat, MaxText-style configs: their keys, their files and their precedence."""
