"""Checks and flattens indices that are known only at run time."""

import numpy as np

from tflite_gl.errors import require
from tflite_gl.graph.algebra import fail_if, reduce
from tflite_gl.graph.value import Value
from tflite_gl.kernels.logical.tensor import INT32, Shape, accumulator
from tflite_gl.kernels.logical.views import strides_of


def checked(indices: Value, sizes: int | Shape) -> Value:
    """Returns the indices as int32. One that is out of range fails the run, as on the CPU."""
    require(indices.dtype.kind == "i", "its indices are not signed integers")
    wide = indices.astype(accumulator(indices.dtype))
    fail_if((wide < 0) | (wide >= np.array(sizes)), "index out of bounds")
    return wide.astype(INT32)


def flat_indices(indices: Value, shape: Shape) -> tuple[Value, int]:
    """Flattens coordinates, given along the last axis, into indices of a shape's first axes.

    Returns the flat indices, and the number of axes that they cover.
    """
    require(indices.rank > 0 and indices.shape[-1] <= len(shape), "its indices do not fit")
    leading = shape[: indices.shape[-1]]
    flat = reduce(checked(indices, leading) * np.array(strides_of(leading)), "add", [-1])
    return flat.reshape(*indices.shape[:-1]), len(leading)
