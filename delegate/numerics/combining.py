"""Sums, products and extrema in any type. Integers wrap, and for bool they mean "or" and "and"."""

from tflite_gl.graph.algebra import reduce
from tflite_gl.graph.movement import with_size
from tflite_gl.graph.value import Value
from tflite_gl.kernels.logical.functions import Function
from tflite_gl.kernels.logical.operations import Combine
from tflite_gl.kernels.logical.tensor import BOOL, accumulator
from tflite_gl.numerics.floats import larger, smaller

_FOR_BOOL: dict[Combine, Combine] = {"add": "maximum", "multiply": "minimum"}


def suited(combine: Combine, x: Value) -> Combine:
    return _FOR_BOOL.get(combine, combine) if x.dtype == BOOL else combine


def combined(total: Value, x: Value, combine: Combine) -> Value:
    """As with C++'s std::max and std::min, an extremum is the total if either is a NaN."""
    combine = suited(combine, x)
    if combine in ("maximum", "minimum"):
        return (larger if combine == "maximum" else smaller)(x, total)
    return total.apply(Function(combine), x)


def combined_along(x: Value, axis: int, combine: Combine) -> Value:
    """The axis goes. An extremum passes over NaNs."""
    wide = x.astype(accumulator(x.dtype))
    return (
        reduce(wide, suited(combine, x), [axis]).astype(x.dtype).reshape(*with_size(x.shape, axis))
    )
