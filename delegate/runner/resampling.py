"""Samples images from a frame with NumPy, as shaders/ops/image_to_tensor.comp does on the GPU."""

import math

import numpy as np

from tflite_gl.kernels.logical.images import GRAY_WEIGHTS
from tflite_gl.kernels.logical.tensor import FLOAT32, Array, DType

# A strip of this many pixels stays in the cache. It is also too small for BLAS to start threads,
# which would then spin, and take several times as much CPU time as the work does.
_STRIP_PIXELS = 24_000


def sample(elements: Array, parameters: Array, size: tuple[int, int], channels: int) -> Array:
    """Resamples a frame by a `PARAMETERS` record, into float32 [channels, height, width]."""
    fill, scale, offset = (
        parameters[n][:channels, None, None] for n in ("fill", "scale", "offset")
    )
    image = np.empty((channels, *size[::-1]), FLOAT32)
    image[:] = fill * scale + offset
    left, top, right, bottom = np.ceil(parameters["inside"] - 0.5).clip(0, size * 2).astype(int)
    x, step = np.arange(left, right)[None] + 0.5, max(_STRIP_PIXELS // size[0], 1)
    for start in range(top, bottom if left < right else top, step):
        y = np.arange(start, min(start + step, bottom))[:, None] + 0.5
        means = _box_means(elements, parameters, x, y, fill)
        image[:, start : start + len(y), left:right] = means * scale + offset
    return image


def to_type(values: Array, dtype: DType) -> Array:
    if dtype.kind != "f":
        values = np.rint(values).clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
    return values.astype(dtype, order="C")


def _box_means(elements: Array, parameters: Array, x: Array, y: Array, fill: Array) -> Array:
    """Returns the frame's box-filtered colours for a grid of output pixels.

    `x` is a row vector and `y` a column vector of those pixels' centres.
    """
    repeats_edge, shape = bool(parameters["flags"][1]), (y.size, x.size)
    columns, rows = (
        _taps(parameters[name], x, y, side, repeats_edge)
        for name, side in zip(("x_row", "y_row"), parameters["frame"][:2], strict=True)
    )
    total, seen = np.zeros((len(fill), *shape), FLOAT32), np.zeros(shape, FLOAT32)
    for row, row_weight in rows:
        for column, column_weight in columns:
            weight = row_weight * column_weight
            total += weight * _colours(elements, parameters, column, row, len(fill))
            seen += weight
    return total if repeats_edge else total + (1 - seen) * fill


def _taps(
    row: Array, x: Array, y: Array, side: int, repeats_edge: bool
) -> list[tuple[Array, Array]]:
    """Returns (pixel indices, weights) for each frame pixel under the box filter, on one axis."""
    along_x, along_y, shift, box = row.tolist()
    # Without a rotation, these stay one row or one column.
    centre = (along_x * x if along_x else 0) + (along_y * y if along_y else 0) + shift
    low, taps = np.clip(centre - box / 2, -box - 1, side + 1), []
    for step in range(math.ceil(box) + 1):
        position = np.floor(low) + step
        weight = (np.minimum(low + box, position + 1) - np.maximum(low, position)).clip(0) / box
        nearest = position.clip(0, side - 1)
        weight = weight if repeats_edge else weight * (nearest == position)
        if weight.any():
            taps.append((nearest.astype(np.intp), weight.astype(FLOAT32)))
    return taps


def _colours(elements: Array, parameters: Array, x: Array, y: Array, channels: int) -> Array:
    count, (shift_x, shift_y) = max(channels, 3), parameters["frame"][2:].tolist()
    components = np.empty((count, *np.broadcast_shapes(x.shape, y.shape)), FLOAT32)
    places = (parameters[n][:count].tolist() for n in ("starts", "row_strides", "column_strides"))
    for number, (start, row_stride, column_stride) in enumerate(zip(*places, strict=True)):
        row, column = (y >> shift_y, x >> shift_x) if number else (y, x)
        components[number] = elements.take(start + row * row_stride + column * column_stride)
    flat = components.reshape(count, -1)
    std, mean, lowest = (parameters[name][:count, None] for name in ("std", "mean", "lowest"))
    if elements.dtype != np.uint8 or (std != 1).any() or mean.any():
        flat = np.rint(np.nan_to_num(flat) * std + mean).clip(lowest, 255)
    elif lowest.any():
        np.maximum(flat, lowest, out=flat)
    colours = parameters["colour_matrix"][:count, :count].T @ flat
    colours += parameters["colour_offset"][:count, None]
    colours.clip(0, 255, out=colours)
    if channels == 1:
        colours = np.array(GRAY_WEIGHTS, FLOAT32) @ colours
    return np.asarray(colours.reshape(channels, *components.shape[1:]))
