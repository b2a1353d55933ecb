"""Timings by device and model: what to measure, the tables that hold it, and what they predict. It needs no JAX."""
