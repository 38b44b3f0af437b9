"""Computes sums, products and extrema in any type.

Integers wrap. For bool, a sum is a logical OR and a product is a logical AND.
"""

from tflite_gl.graph.algebra import reduce
from tflite_gl.graph.movement import with_size
from tflite_gl.graph.value import Value
from tflite_gl.kernels.logical.functions import Function
from tflite_gl.kernels.logical.operations import Combine
from tflite_gl.kernels.logical.tensor import BOOL, accumulator
from tflite_gl.numerics.floats import larger, smaller

_FOR_BOOL: dict[Combine, Combine] = {"add": "maximum", "multiply": "minimum"}


def for_type_of(combine: Combine, x: Value) -> Combine:
    """Returns the operation to use for `combine`, given the type of `x`.

    For bool, a sum becomes a maximum (OR) and a product a minimum (AND). Otherwise the result is
    `combine` itself.
    """
    return _FOR_BOOL.get(combine, combine) if x.dtype == BOOL else combine


def combined(total: Value, x: Value, combine: Combine) -> Value:
    """Returns the elementwise sum, product, maximum or minimum of `total` and `x`.

    As in std::max, a maximum or minimum returns `total` if either value is a NaN.
    """
    combine = for_type_of(combine, x)
    if combine in ("maximum", "minimum"):
        return (larger if combine == "maximum" else smaller)(x, total)
    return total.apply(Function(combine), x)


def combined_along(x: Value, axis: int, combine: Combine) -> Value:
    """Reduces along an axis, and removes that axis. A maximum or minimum ignores NaNs."""
    wide = x.astype(accumulator(x.dtype))
    return (
        reduce(wide, for_type_of(combine, x), [axis])
        .astype(x.dtype)
        .reshape(*with_size(x.shape, axis))
    )
