"""Wraps OpenGL's contexts, programs, textures and buffers."""
