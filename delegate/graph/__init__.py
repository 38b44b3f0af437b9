"""The graph between TFLite's nodes and the kernels, and the NumPy-like way in which it is built."""
