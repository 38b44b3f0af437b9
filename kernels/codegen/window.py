"""Computes the uniforms that shaders/window.glsl reads."""

import math

from tflite_gl.kernels.codegen.parameters import Divisor, Parameter
from tflite_gl.kernels.logical.tensor import (
    Tensor,
)
from tflite_gl.kernels.logical.window import Window


def window_uniforms(window: Window, source: Tensor) -> dict[str, Parameter]:
    pixels = source.shape[0] * math.prod(window.output_size)
    return {
        "source_size": source.shape[1 : len(window.size) + 1],
        "window_size": window.size,
        "stride": window.stride,
        "dilation": window.dilation,
        "padding": window.padding,
        **{f"output_size{axis}": Divisor(n, pixels) for axis, n in enumerate(window.output_size)},
        **{f"taps{axis}": Divisor(n, window.taps) for axis, n in enumerate(window.size) if axis},
    }
