"""Runs the drivers of real GPUs with no such hardware, and reads their statistics."""
