"""Finds the memory layout of attention's keys and values, so that kernels read them in place.

This avoids the copies that would transpose or repeat each head for its matmul.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tflite_gl.graph.statements import Statement
from tflite_gl.kernels.logical.attention import KVLayout
from tflite_gl.kernels.logical.bounds import scalar_of, unclipped
from tflite_gl.kernels.logical.expression import Call, Expression, Read
from tflite_gl.kernels.logical.functions import Function
from tflite_gl.kernels.logical.operations import Elementwise
from tflite_gl.kernels.logical.tensor import FLOAT32, INT32, Array, Shape, Tensor
from tflite_gl.kernels.logical.views import View, strided, strides_of


def find_kv_layout(
    weights: Tensor, producers: Mapping[Tensor, Statement], *, are_keys: bool
) -> tuple[KVLayout, Array]:
    """Returns the layout of attention's keys or values, and the offset of each head.

    `weights` is the matmul's second operand. It is traced back through copies and dequantization,
    to the earliest tensor from which strides can still address it.
    """
    tensor, view = weights, strided([weights.size], [1]).simplified()
    best = _strided_layout(tensor, view, weights.shape, are_keys=are_keys)
    decoding = _Affine()
    while tensor in producers and isinstance(step := producers[tensor].operation, Elementwise):
        read, decoding = _affine_read(step.expression, decoding)
        joined: View | None = view
        for inner in read.views if read else ():
            joined = joined and joined.then(inner)
        if read is None or joined is None:
            break
        tensor, view = read.tensor, joined
        if found := _strided_layout(tensor, view, weights.shape, are_keys=are_keys):
            best = found[0]._replace(**decoding._asdict()), found[1]
    assert best is not None
    return best


class _Affine(NamedTuple):
    zero_point: float = 0
    scale: float = 1


def _affine_read(term: Expression, after: _Affine) -> tuple[Read | None, _Affine]:
    """Matches an expression of the form `(x - zero_point) * scale`, where x reads one tensor.

    Widening casts are allowed. Returns the read (None if there is no match), and the zero point and
    scale combined with `after`, which is applied afterwards.
    """
    match unclipped(term):
        case Read() as read if read.dtype.itemsize < 4 or read.dtype == FLOAT32:
            return read, after
        case Call(Function.TO_FLOAT | Function.TO_INT, (narrow,), dtype):
            if np.can_cast(narrow.dtype, dtype) or (narrow.dtype, dtype) == (INT32, FLOAT32):
                return _affine_read(narrow, after)
        case Call(Function.MULTIPLY, arguments, dtype) if dtype == FLOAT32 and not after.zero_point:
            scaled, factor = sorted(arguments, key=lambda each: scalar_of(each) is not None)
            if 2**-20 < abs(scale := scalar_of(factor) or 0) < 2**20:
                return _affine_read(scaled, _Affine(0, after.scale * scale))
        case Call(Function.SUBTRACT, (Call(Function.TO_INT, (narrow,)) as wide, zero), dtype):
            offset, is_wider = scalar_of(zero), narrow.dtype.itemsize < dtype.itemsize
            if offset is not None and abs(offset) < 2**8 and is_wider:
                return _affine_read(wide, _Affine(after.zero_point + offset, after.scale))
    return None, after


def _strided_layout(
    tensor: Tensor, view: View, shape: Shape, *, are_keys: bool
) -> tuple[KVLayout, Array] | None:
    """Returns the layout of the keys or values that a view selects, and each head's offset.

    `shape` is [heads, depth, keys] for keys, and [heads, keys, depth] for values. Returns None if
    the attention kernels cannot read through the view.
    """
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
