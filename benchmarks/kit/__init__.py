"""Helpers that the benchmarks and the tests share, to build models and run real GPUs' drivers."""
