"""Visitors for MediaPipe's custom operators. Their options are the bytes of a C struct."""

import itertools
import struct
from dataclasses import replace

import numpy as np

from tflite_gl.dispatcher.node import Node
from tflite_gl.dispatcher.table import FLOAT, visits
from tflite_gl.errors import require
from tflite_gl.graph.movement import cut, pad, positions, repeat
from tflite_gl.graph.value import Value
from tflite_gl.kernels.logical.functions import Function
from tflite_gl.kernels.logical.tensor import INT32
from tflite_gl.numerics import quantization as q
from tflite_gl.numerics.sampling import sample_bilinearly
from tflite_gl.numerics.transposed_convolution import convolve_transposed
from tflite_gl.numerics.windows import SAME, pool, sliding_window

_LARGEST_WINDOW = 64


def _options(node: Node, count: int) -> tuple[int, ...]:
    require(len(node.info.custom_options) >= 4 * count, "its options are missing")
    return struct.unpack_from(f"<{count}i", node.info.custom_options)


@visits("Convolution2DTransposeBias", FLOAT, inputs=3, weights=[1], custom=True)
def visit_convolution_2d_transpose_bias_operator(node: Node) -> Value:
    x, weights, bias = node.operands()
    require(
        x.rank == weights.rank == 4 and bias.shape == weights.shape[:1], "its shapes do not fit"
    )
    padding, *stride = _options(node, 3)
    forward = sliding_window(padding, weights.shape[1:3], weights.shape[1:3], tuple(stride[::-1]))
    sizes, before = [], []
    for length, taps, step in zip(x.shape[1:3], forward.size, forward.stride, strict=True):
        cropped = max(taps - (length - 1) % step - 1, 0) if padding == SAME else 0
        sizes.append(step * (length - 1) + taps - cropped)
        before.append(cropped // 2)
    declared = node.output.shape[1:3]
    if padding == SAME and declared == tuple(np.multiply(x.shape[1:3], forward.stride)):
        # XNNPACK, the only CPU kernel in the stock runtimes, pads to the declared size.
        sizes = list(declared)
        before = list(sliding_window(SAME, declared, forward.size, forward.stride).padding)
    forward = replace(forward, padding=tuple(before))
    return convolve_transposed(x, weights, forward, tuple(sizes)) + bias


@visits(
    "MaxPoolingWithArgmax2D",
    FLOAT,
    limits=f"windows of at most {_LARGEST_WINDOW} values",
    custom=True,
)
def visit_max_pooling_with_argmax_operator(node: Node) -> list[Value]:
    """Builds a max pool whose second output is each maximum's index in its window, plus 0.1."""
    x = node.input(0)
    padding, stride_x, stride_y, width, height, activation = _options(node, 6)
    require(x.rank == 4 and width * height <= _LARGEST_WINDOW, "its input or window does not fit")
    window = sliding_window(padding, x.shape[1:3], (height, width), (stride_y, stride_x))
    peak, (top, left) = pool(x, window, "maximum"), window.padding
    padded = pad(x, [(0, 0), (top, height), (left, width), (0, 0)], -np.inf)
    place = node.builder.constant(0.1, x.dtype)
    for y, column in reversed(list(itertools.product(range(height), range(width)))):
        ys = range(y, y + peak.shape[1] * stride_y, stride_y)
        xs = range(column, column + peak.shape[2] * stride_x, stride_x)
        tap = cut(padded, [range(x.shape[0]), ys, xs, range(x.shape[3])])
        place = tap.equal(peak).choose(y * width + column + 0.1, place)
    return [q.activate(peak, activation), place]


@visits(
    "MaxUnpooling2D",
    FLOAT,
    inputs=2,
    limits="float indices; the stride is the window's size",
    custom=True,
)
def visit_max_unpooling_operator(node: Node) -> Value:
    x, places = node.operands()
    _, stride_x, stride_y, width, height = _options(node, 5)
    require(x.rank == 4 and x.shape == places.shape, "it needs two 4-D inputs of one shape")
    require(
        (stride_x, stride_y) == (width, height) and min(width, height) > 0, "its windows overlap"
    )
    values, winners = (repeat(v, (1, height, width, 1)) for v in (x, places.astype(INT32)))
    ys, xs = (positions(x, values.shape, axis) for axis in (1, 2))
    own = ys.apply(Function.REMAINDER, height) * width + xs.apply(Function.REMAINDER, width)
    return winners.equal(own).choose(values, 0)


@visits("Resampler", FLOAT, inputs=2, custom=True)
def visit_resampler_operator(node: Node) -> Value:
    """Samples an image bilinearly at (x, y) positions. The image is zero outside its bounds."""
    source, warp = node.operands()
    fits = source.rank == warp.rank == 4 and (warp.shape[0], warp.shape[3]) == (source.shape[0], 2)
    require(fits, "it needs a 4-D image and its positions")
    return sample_bilinearly(source, warp)
