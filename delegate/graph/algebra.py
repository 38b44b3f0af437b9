"""Builds reductions, matmuls and convolutions of graph values."""

import math
from collections.abc import Iterable

import numpy as np

from tflite_gl.errors import require, require_fit
from tflite_gl.graph.movement import concatenate, with_size
from tflite_gl.graph.value import Value, broadcast_shape
from tflite_gl.graph.weights import Weights, in_pieces, separate
from tflite_gl.kernels.logical.expression import Read
from tflite_gl.kernels.logical.operations import (
    Combine,
    Convolution,
    Depthwise,
    MatMul,
    Reduce,
    identity,
)
from tflite_gl.kernels.logical.tensor import Array, Shape, accumulator
from tflite_gl.kernels.logical.window import Window


def reduce(x: Value, combine: Combine, axes: Iterable[int]) -> Value:
    """Reduces along some axes. Those axes stay in the result, with a size of 1."""
    chosen = {axis % x.rank for axis in axes}
    shape = tuple(1 if axis in chosen else size for axis, size in enumerate(x.shape))
    if x.size == 0:
        return x.builder.constant(identity(combine, x.dtype)).broadcast_to(shape)
    # Neighbouring axes are merged and reduced together. The channels are not, since they share
    # texels.
    for axis in sorted(chosen):
        if axis + 1 in chosen and axis + 2 < x.rank:
            merged = with_size(x.shape, axis + 1, x.shape[axis] * x.shape[axis + 1])
            x = x.reshape(*with_size(merged, axis, 1))
        elif x.shape[axis] > 1:
            x = x.builder.add(Reduce(Read(x.tensor), x.shape, axis, combine))
    return x.reshape(*shape)


def fail_if(condition: Value, message: str) -> None:
    """Adds a check that fails a run with `message` if any element of `condition` is true.

    A constant condition is checked at once, and raises UnsupportedError if it is true.
    """
    if condition.data is not None:
        require(not condition.data.any(), message)
        return
    flag = reduce(condition.reshape(condition.size), "maximum", [0])
    condition.builder.checks.append((flag, f"{condition.builder.source}: {message}"))


def matmul(x: Value, weights: Value, zero_point: int = 0) -> Value:
    """Computes `(x - zero_point) @ weights` as NumPy does, with 32-bit sums."""
    depth, outputs = weights.shape[-2:]
    require_fit(
        x.shape[-1] == depth,
        f"shapes {list(x.shape)} and {list(weights.shape)} cannot be multiplied",
    )
    batch = broadcast_shape(x.shape[:-2], weights.shape[:-2])
    shape = (*batch, *x.shape[-2:-1], outputs)
    if x.size * weights.size == 0:
        return x.builder.constant(0, accumulator(x.dtype)).broadcast_to(shape)
    if math.prod(weights.shape[:-2]) == 1:
        x, weights = x.reshape(1, x.size // depth, depth), weights.reshape(1, depth, outputs)
    else:
        count, rows = math.prod(batch), x.shape[-2]
        x = x.broadcast_to((*batch, rows, depth)).reshape(count, rows, depth)
        weights = weights.broadcast_to((*batch, depth, outputs)).reshape(count, depth, outputs)
    products = [_multiply(x, piece, zero_point) for piece in in_pieces(weights)]
    return concatenate(products, 2).reshape(*shape)


def _multiply(x: Value, weights: Value, zero_point: int) -> Value:
    batch, _, outputs = weights.shape
    parts = separate(weights, batch)
    product = MatMul(
        source=x.tensor,
        weights=parts.stored,
        zero_point=zero_point,
        block_scales=parts.block_scales,
    )
    return parts.scale(x.builder.add(product), batch, 1, outputs)


def convolve(x: Value, weights: Value, window: Window, zero_point: int = 0) -> Value:
    """Convolves `x`, of shape [batch, *spatial axes, channels], with grouped weights.

    The weights' shape is [groups, filter positions, inputs per group, outputs per group].
    """
    groups, _, depth, outputs = weights.shape
    if groups > 1:
        x = x.reshape(*x.shape[:-1], groups, depth)
    parts = separate(weights, groups)
    convolution = Convolution(
        source=x.tensor,
        weights=parts.stored,
        window=window,
        zero_point=zero_point,
        block_scales=parts.block_scales,
    )
    sums = parts.scale(x.builder.add(convolution), groups, outputs)
    return sums.reshape(x.shape[0], *window.output_size, groups * outputs)


def convolve_depthwise(x: Value, weights: Value, window: Window, zero_point: int = 0) -> Value:
    """Convolves each channel of `x` separately. `x` has the shape [batch, height, width, channels].

    The weights' shape is [filter positions, channels].
    """
    parts = separate(weights)
    if parts.block_scales:
        parts = Weights(weights.tensor)
    sums = x.builder.add(Depthwise(x.tensor, parts.stored, window, zero_point))
    return parts.scale(sums, weights.shape[1])


def window_counts(window: Window, source_size: Shape) -> Array:
    """Returns how many elements of each window lie inside the input, and not in its padding.

    The result has the shape [*spatial axes, 1], or is one number if all the counts are equal.
    """
    counts = np.ones((), np.int64)
    for axis, size in enumerate(source_size):
        outputs = np.arange(window.output_size[axis], dtype=np.int64)
        starts = outputs * window.stride[axis] - window.padding[axis]
        inside = np.minimum(starts + window.size[axis], size) - np.maximum(starts, 0)
        counts = counts[..., None] * inside
    uniform = counts.size == 0 or (counts == counts.flat[0]).all()
    return np.asarray(counts.max(initial=1)) if uniform else counts[..., None]
