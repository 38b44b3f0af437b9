"""The graph that lies between TFLite's nodes and the kernels, and a NumPy-like API to build it."""
