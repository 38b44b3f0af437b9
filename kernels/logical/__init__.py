"""Describes what to compute, on any device: tensors, views, expressions and operations."""
