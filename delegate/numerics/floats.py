"""Float arithmetic that matches the CPU in the last bit and in its handling of NaNs."""

from tflite_gl.graph.value import Operand, Value
from tflite_gl.kernels.logical.functions import Function


def divide(a: Value, b: Operand) -> Value:
    """Divides with correct rounding, as C does.

    A GPU's native division may fall just short of a quotient that is exactly an integer. A later
    FLOOR or CAST would then be off by 1.
    """
    return a.apply(Function.DIVIDE_EXACTLY, b) if a.dtype.kind == "f" else a / b


def larger(a: Value, b: Operand) -> Value:
    """Returns `a > b ? a : b`, which is `b` if either is a NaN."""
    return a.apply(Function.FIRST_IF_GREATER if a.dtype.kind == "f" else Function.MAXIMUM, b)


def smaller(a: Value, b: Operand) -> Value:
    """Returns `a < b ? a : b`, which is `b` if either is a NaN."""
    return a.apply(Function.FIRST_IF_LESS if a.dtype.kind == "f" else Function.MINIMUM, b)
