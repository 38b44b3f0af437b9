"""Computes where an input's pixels lie in a frame."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tflite_gl.kernels.logical.tensor import Array

FITS = ("stretch", "letterbox", "crop")
# Beyond this, float32 cannot tell neighbouring pixels apart.
_FARTHEST = 2**22


class Geometry(NamedTuple):
    to_frame: Array
    """The 2x3 affine map from input to frame coordinates. Pixel corners lie at integers."""
    inside: tuple[float, float, float, float]
    """The image's (left, top, right, bottom) in input pixels, without any letterbox bars."""
    repeats_edge: bool
    """Whether samples outside the frame clamp to its edge, or else blend into the fill colour.

    It is true for a whole frame, and false for a region of interest.
    """


def fit_region(
    size: tuple[int, int],
    frame_size: tuple[int, int],
    fit: str,
    roi: Sequence[float] | None,
    *,
    mirror: bool,
) -> Geometry:
    x, y, width, height, angle = _checked(roi) if roi is not None else _whole(*frame_size)
    step_x, step_y = width / size[0], height / size[1]
    if fit != "stretch":
        step_x = step_y = (max if fit == "letterbox" else min)(step_x, step_y)
    cosine, sine, middle_x, middle_y = math.cos(angle), math.sin(angle), size[0] / 2, size[1] / 2
    a, b, d, e = cosine * step_x, -sine * step_y, sine * step_x, cosine * step_y
    a, d = (-a, -d) if mirror else (a, d)
    matrix = [[a, b, x - a * middle_x - b * middle_y], [d, e, y - d * middle_x - e * middle_y]]
    reach_x, reach_y = width / step_x / 2, height / step_y / 2
    inside = middle_x - reach_x, middle_y - reach_y, middle_x + reach_x, middle_y + reach_y
    return Geometry(np.array(matrix), inside, roi is None)


def _whole(width: int, height: int) -> list[float]:
    return [width / 2, height / 2, width, height, 0]


def _checked(roi: Sequence[float]) -> list[float]:
    try:
        numbers = [float(number) for number in roi]
    except (TypeError, ValueError):
        numbers = []
    if len(numbers) != 5:
        raise ValueError(f"roi={roi!r} is not (centre x, centre y, width, height, angle)")
    if not all(abs(number) < _FARTHEST for number in numbers):
        raise ValueError(f"roi={roi!r} has a NaN, or a number that is far too large")
    if min(numbers[2:4]) < 1 / _FARTHEST:
        raise ValueError(f"roi={roi!r} is empty: its width and height must be positive")
    return numbers
