"""From a template, its tensors and its expressions to GLSL and dispatches."""
