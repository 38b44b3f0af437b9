"""The kernels, a file for each."""
