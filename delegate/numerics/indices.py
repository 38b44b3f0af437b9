"""Checks and flattens indices that are known only at run time."""

import functools

from tflite_gl.errors import require
from tflite_gl.graph.algebra import fail_if
from tflite_gl.graph.movement import split
from tflite_gl.graph.ranges import range_of
from tflite_gl.graph.value import Value
from tflite_gl.kernels.logical.tensor import INT32, Shape, accumulator
from tflite_gl.kernels.logical.views import strides_of


def checked(indices: Value, size: int) -> Value:
    """Returns the indices as int32, with a run-time check that they lie in [0, size).

    An index that is out of range fails the run, as on the CPU.
    """
    return _checked_coordinates([indices], (size,))[0]


def flat_indices(indices: Value, shape: Shape) -> tuple[Value, int]:
    """Converts coordinates into flat indices over the leading axes of `shape`.

    The last axis of `indices` holds the coordinates. Returns the flat indices, and the number of
    axes that they cover. The arithmetic is all elementwise, so it fuses with the ops that compute
    the coordinates and with those that use the result.
    """
    require(indices.rank > 0 and indices.shape[-1] <= len(shape), "its indices do not fit")
    *picks, axes = indices.shape
    if not axes:
        return indices.builder.constant(0, INT32).broadcast_to(picks), 0
    columns = [each.reshape(*picks) for each in split(indices, len(picks), [1] * axes)]
    *leading, last = _checked_coordinates(columns, shape[:axes])
    offsets = map(Value.__mul__, leading, strides_of(shape[:axes]))
    return functools.reduce(Value.__add__, offsets, last), axes


def _checked_coordinates(coordinates: list[Value], sizes: Shape) -> list[Value]:
    """Adds one check for all the coordinates that cannot be proved to lie within their axes."""
    require(coordinates[0].dtype.kind == "i", "its indices are not signed integers")
    widened = [each.astype(accumulator(each.dtype)) for each in coordinates]
    faults = [
        (each < 0) | (each >= size)
        for each, size in zip(widened, sizes, strict=True)
        if each.size and not is_proved_within(each, size)
    ]
    if faults:
        fail_if(functools.reduce(Value.__or__, faults), "index out of bounds")
    return [each.astype(INT32) for each in widened]


def is_proved_within(indices: Value, size: int) -> bool:
    """Whether the indices lie in [0, size) for any input, so that they need no check."""
    low, high = range_of(indices)
    return low >= 0 and high < size
