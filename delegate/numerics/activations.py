"""Activations that several ops share."""

import math

from tflite_gl.graph.value import Value
from tflite_gl.kernels.logical.functions import Function

GELU_SLOPE, GELU_CUBIC = math.sqrt(2 / math.pi), 0.044715


def gelu(x: Value, *, by_tanh: bool) -> Value:
    """Returns the GELU of float values, either exactly or by its tanh approximation."""
    if not by_tanh:
        return x * x.apply(Function.NORMAL_CDF)
    # (1 + tanh(u)) / 2 is logistic(2u), which cannot overflow.
    doubled = x * (x * x * GELU_CUBIC + 1) * (2 * GELU_SLOPE)
    return x * doubled.apply(Function.LOGISTIC)
