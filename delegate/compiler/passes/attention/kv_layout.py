"""Finds where keys and values lie, so that no head is transposed or repeated for its product."""

from collections.abc import Mapping

import numpy as np

from tflite_gl.graph.statements import Statement
from tflite_gl.kernels.logical.attention import KVLayout
from tflite_gl.kernels.logical.bounds import scalar_of, unclipped
from tflite_gl.kernels.logical.expression import Call, Read
from tflite_gl.kernels.logical.functions import Function
from tflite_gl.kernels.logical.operations import Elementwise, Operation
from tflite_gl.kernels.logical.tensor import Array, Shape, Tensor
from tflite_gl.kernels.logical.views import View, strided, strides_of


def find_kv_layout(
    weights: Tensor, producers: Mapping[Tensor, Statement], *, are_keys: bool
) -> tuple[KVLayout, Array, float]:
    """Follows a product's weights back through copies, as far as strides can describe them.

    Gives where they lie, each head's start, and the factor that keys were scaled by on the way.
    """
    tensor, view, factor = weights, strided([weights.size], [1]).simplified(), 1.0
    best = _strided_layout(tensor, view, weights.shape, are_keys=are_keys), factor
    while tensor in producers:
        read, scale = _scaled_read(producers[tensor].operation)
        if read is None or (scale != 1 and not are_keys):
            break
        joined: View | None = view
        for inner in read.views:
            joined = joined and joined.then(inner)
        if joined is None:
            break
        tensor, view, factor = read.tensor, joined, factor * scale
        if found := _strided_layout(tensor, view, weights.shape, are_keys=are_keys):
            best = found, factor
    assert best[0] is not None
    return *best[0], best[1]


def _scaled_read(operation: Operation) -> tuple[Read | None, float]:
    """For a map that only moves and scales."""
    term = unclipped(operation.expression) if isinstance(operation, Elementwise) else None
    scale = 1.0
    if isinstance(term, Call) and term.function is Function.MULTIPLY:
        term, factor = sorted(term.arguments, key=lambda each: scalar_of(each) is not None)
        scale = scalar_of(factor) or 0
    return (term if isinstance(term, Read) and 2**-20 < abs(scale) < 2**20 else None), scale


def _strided_layout(
    tensor: Tensor, view: View, shape: Shape, *, are_keys: bool
) -> tuple[KVLayout, Array] | None:
    """For a view that shows keys [heads, depth, keys], or values [heads, keys, depth]."""
    lines = [
        strided([n], [stride]).then(view)
        for n, stride in zip(shape, strides_of(shape), strict=True)
    ]
    heads, *matrix = (line for line in lines if line is not None)
    if len(matrix) < 2 or any(len(line.axes) > 1 for line in matrix):
        return None
    if View(heads.axes + matrix[0].axes + matrix[1].axes, view.offset).simplified() != view:
        return None
    steps = [line.axes[0].stride if line.axes else 0 for line in matrix]
    (depth, count), (depth_step, key_step) = (
        (shape[1:], steps) if are_keys else (shape[:0:-1], steps[::-1])
    )
    is_transposed = depth_step != 1 or tensor.channels < depth
    length, step, across = (count, key_step, depth_step) if is_transposed else (depth, 1, key_step)
    rows, channels = np.divmod(heads.indices(), tensor.channels)
    end = channels + length
    ends_well = (end == tensor.channels) | ((end < tensor.channels) & (length % 4 == 0))
    if (
        (step != 1 and length > 1)
        or across % tensor.channels
        or not (ends_well & (channels % 4 == 0)).all()
    ):
        return None
    memory = KVLayout(tensor, depth, across // tensor.channels, is_transposed)
    return memory, np.stack([rows, channels // 4], axis=1)
