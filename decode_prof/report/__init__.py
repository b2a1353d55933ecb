"""Formats results, and measures nothing."""
