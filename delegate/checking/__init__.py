"""Compares the GPU's results with the CPU's, for `verify`."""
