"""Builds models, and runs real GPUs' drivers. The benchmarks and the tests share it."""
