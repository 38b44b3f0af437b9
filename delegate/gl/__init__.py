"""The OpenGL runtime: contexts, programs and textures."""
