"""Samples an image at points that are known only at run time."""

import numpy as np

from tflite_gl.graph.algebra import reduce
from tflite_gl.graph.movement import positions, take
from tflite_gl.graph.value import Value
from tflite_gl.kernels.logical.functions import Function
from tflite_gl.kernels.logical.tensor import INT32
from tflite_gl.kernels.logical.views import strided

# The x and y offsets of a point's four neighbours from the top left one.
_CORNERS = np.array([[0, 1, 0, 1], [0, 0, 1, 1]])


def coordinate(points: Value, axis: int, copies: int) -> Value:
    """Returns `points[..., axis]`, repeated `copies` times along the last axis.

    The result is a single view, so it fuses with the ops that read it.
    """
    view = strided((points.tensor.rows, copies), (points.shape[-1], 0), axis)
    return points.view(view, (*points.shape[:-1], copies))


def sample_bilinearly(image: Value, points: Value) -> Value:
    """Samples [batch, height, width, channels] at points [batch, lines, columns, 2].

    The image is zero outside its bounds.
    """
    _, height, width, channels = image.shape

    def neighbours(axis: int, size: int) -> tuple[Value, Value]:
        """Returns the four neighbours' positions and weights along one axis.

        Each use calls this again, so that the results are fused and never stored.
        """
        at = coordinate(points, axis, 4)
        at = (at > -1).choose(at.clip(-1, size), -1)
        whole = at.apply(Function.FLOOR) + _CORNERS[axis]
        weight = ((whole >= 0) & (whole < size)).choose(1 - (whole - at).apply(Function.ABS), 0)
        return whole.clip(0, size - 1).astype(INT32), weight

    first_lines = positions(image, points.shape, 0) * height
    pixels = take(
        image, 3, (first_lines + neighbours(1, height)[0]) * width + neighbours(0, width)[0]
    )
    weights = neighbours(1, height)[1] * neighbours(0, width)[1]
    blended = reduce(pixels * weights.reshape(*weights.shape, 1), "add", [3])
    return blended.reshape(*points.shape[:3], channels)
