"""Compiles a partition's nodes to a schedule of dispatches, without making any GL call."""
