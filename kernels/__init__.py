"""Defines the operations, and the kernels that lower them to shaders. This package is private."""
