"""Float arithmetic whose last bit, or whose NaN, must be the CPU's."""

from tflite_gl.graph.value import Operand, Value
from tflite_gl.kernels.logical.functions import Function


def divide(a: Value, b: Operand) -> Value:
    """C's `/`. A GPU's own may miss a whole quotient, which a FLOOR or CAST turns into an error."""
    return a.apply(Function.DIVIDE_EXACTLY, b) if a.dtype.kind == "f" else a / b


def larger(a: Value, b: Operand) -> Value:
    """`a > b ? a : b`, which is `b` if either is a NaN."""
    return a.apply(Function.FIRST_IF_GREATER if a.dtype.kind == "f" else Function.MAXIMUM, b)


def smaller(a: Value, b: Operand) -> Value:
    """`a < b ? a : b`, which is `b` if either is a NaN."""
    return a.apply(Function.FIRST_IF_LESS if a.dtype.kind == "f" else Function.MINIMUM, b)
