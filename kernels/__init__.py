"""Tensor formats and layout, and each operation's result shape, shader and grid. Private."""
