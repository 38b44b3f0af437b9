"""Generates GLSL and dispatches from a template, its tensors and its expressions."""
