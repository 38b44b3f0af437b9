"""Plans memory: where each tensor is stored, in which format, and which tensors share a texture."""
