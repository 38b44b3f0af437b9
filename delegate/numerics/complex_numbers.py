"""Builds complex values from their real and imaginary parts, and takes them apart."""

from tflite_gl.graph.value import Operand, Value
from tflite_gl.kernels.logical.functions import Function
from tflite_gl.kernels.logical.tensor import COMPLEX64, FLOAT32


def complex_of(real: Value, imaginary: Operand) -> Value:
    return real.apply(Function.COMPLEX_OF, imaginary, dtype=COMPLEX64)


def real_part(x: Value) -> Value:
    return x.apply(Function.REAL_PART, dtype=FLOAT32)


def imaginary_part(x: Value) -> Value:
    return x.apply(Function.IMAGINARY_PART, dtype=FLOAT32)


def magnitude(x: Value) -> Value:
    return real_part(x).apply(Function.HYPOTENUSE, imaginary_part(x))
