"""Reading a picture at positions that the data gives."""

import itertools

from tflite_gl.graph.movement import positions, take, total_of
from tflite_gl.graph.value import Value
from tflite_gl.kernels.logical.functions import Function
from tflite_gl.kernels.logical.tensor import INT32


def sample_bilinearly(picture: Value, xs: Value, ys: Value) -> Value:
    """[batch, height, width, channels] at positions [batch, lines, columns, 1]. Outside is zero."""
    _, height, width, _ = picture.shape
    images = positions(picture, xs.shape, 0)
    corners = []
    for (y, y_share), (x, x_share) in itertools.product(
        _neighbours(ys, height), _neighbours(xs, width)
    ):
        pixels = take(picture, 3, ((images * height + y) * width + x).reshape(*xs.shape[:3]))
        corners.append(pixels * (y_share * x_share))
    return total_of(corners)


def _neighbours(at: Value, size: int) -> list[tuple[Value, Value]]:
    """The whole positions on either side, each with its weight, which is zero outside."""
    at = (at > -1).choose(at.clip(-1, size), -1)
    low = at.apply(Function.FLOOR)
    sides = [(low, low + 1 - at), (low + 1, at - low)]
    return [
        (whole.clip(0, size - 1).astype(INT32), ((whole >= 0) & (whole < size)).choose(share, 0))
        for whole, share in sides
    ]
