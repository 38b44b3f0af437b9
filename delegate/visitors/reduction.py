"""Visitors for reductions, scans and rankings along axes."""

import math

import numpy as np

from tflite_gl.abi.options import CumsumOptions, ReducerOptions
from tflite_gl.dispatcher.node import Node, resolve_axis
from tflite_gl.dispatcher.table import FLOAT, QUANTIZED, visits
from tflite_gl.errors import require
from tflite_gl.graph.algebra import reduce
from tflite_gl.graph.movement import (
    cut,
    cut_axis,
    look_up,
    pad_axis,
    positions,
    transpose,
)
from tflite_gl.graph.value import Value
from tflite_gl.kernels.logical.functions import Function
from tflite_gl.kernels.logical.operations import Combine
from tflite_gl.kernels.logical.tensor import BOOL, FLOAT32, INT16, INT32, INT64, Shape
from tflite_gl.numerics import quantization as q
from tflite_gl.numerics.floats import divide
from tflite_gl.numerics.sorting import first_extremum, largest_first

_NUMBERS = f"{FLOAT} {QUANTIZED} int32 int64"
_CONSTANT_AXES = "constant axes"
_LONGEST_QUANTIZED_PRODUCT = 256


def _axes(node: Node, x: Value) -> tuple[list[int], Shape]:
    """Returns the axes to reduce, and the result's shape."""
    listed = node.integers(1, "list of axes") if x.rank else []
    axes = sorted({resolve_axis(axis, x.rank) for axis in listed})
    if node.options(ReducerOptions).keep_dims:
        return axes, tuple(1 if axis in axes else n for axis, n in enumerate(x.shape))
    return axes, tuple(n for axis, n in enumerate(x.shape) if axis not in axes)


@visits("MEAN", _NUMBERS, inputs=2, max_version=3, limits=_CONSTANT_AXES)
@visits("SUM", _NUMBERS, inputs=2, max_version=2, limits=_CONSTANT_AXES)
def visit_sum_operator(node: Node) -> Value:
    x = node.input(0)
    axes, shape = _axes(node, x)
    count = math.prod(x.shape[axis] for axis in axes) if node.op == "MEAN" else 1
    if x.dtype == FLOAT32:
        total = reduce(x, "add", axes)
        return (divide(total, count) if node.op == "MEAN" else total).reshape(*shape)
    if not q.is_quantized(x):
        total = (
            reduce(x, "add", axes) if count < 2 else reduce(x.astype(INT64), "add", axes) / count
        )
        return total.astype(x.dtype).reshape(*shape)
    if x.size == 0:
        return node.builder.constant(0, x.dtype).broadcast_to(shape)
    factor = q.scale_ratio(node.output, x)
    multiplier, shift = map(int, q.split_factor(factor))
    # TFLite folds the division into the multiplier, and truncates it.
    extra = min(count.bit_length() - 1, 31 + shift)
    total = reduce(q.centred(x), "add", axes)
    steps = total.apply(Function.RESCALE, (multiplier << extra) // count, shift - extra)
    return q.saturate(steps, node.output).reshape(*shape)


@visits("REDUCE_MAX REDUCE_MIN", f"{_NUMBERS} bool", inputs=2, max_version=3, limits=_CONSTANT_AXES)
@visits("REDUCE_ANY REDUCE_ALL", "bool", inputs=2, limits=_CONSTANT_AXES)
def visit_reduce_extremum_operator(node: Node) -> Value:
    x = node.input(0)
    axes, shape = _axes(node, x)
    q.require_same_quantization(x, node.output)
    combine: Combine = "maximum" if node.op in ("REDUCE_MAX", "REDUCE_ANY") else "minimum"
    extremum = reduce(x, combine, axes)
    if x.dtype == FLOAT32 and len(axes) == x.rank and x.size:
        # When it reduces all axes, TFLite starts from the first value. If that is a NaN, so is the
        # result.
        first = cut(x, [range(1)] * x.rank)
        extremum = first.apply(Function.IS_NAN, dtype=BOOL).choose(first, extremum)
    elif x.dtype == FLOAT32:
        # Otherwise TFLite starts from the type's finite limit, not from an infinity.
        limits = np.finfo(FLOAT32)
        extremum = extremum.apply(
            Function(combine), limits.min if combine == "maximum" else limits.max
        )
    return extremum.reshape(*shape)


@visits(
    "REDUCE_PROD",
    f"{FLOAT} int8 int16 int32 int64",
    inputs=2,
    max_version=2,
    limits=f"{_CONSTANT_AXES}; quantized over at most {_LONGEST_QUANTIZED_PRODUCT} values",
)
def visit_reduce_prod_operator(node: Node) -> Value:
    x = node.input(0)
    axes, shape = _axes(node, x)
    if not x.quantization:
        return reduce(x, "multiply", axes).reshape(*shape)
    count = math.prod(x.shape[axis] for axis in axes)
    require(0 < count <= _LONGEST_QUANTIZED_PRODUCT, f"it multiplies {count} quantized values")
    # TFLite rounds after each multiplication, so multiply one by one, in the same order.
    factor = float(q.affine(x).scale) / float(q.affine(node.output).scale) ** (1 / count)
    order = [*axes, *(axis for axis in range(x.rank) if axis not in axes)]
    lines = transpose(q.centred(x), order).reshape(count, x.size // count)
    product = cut_axis(lines, 0, range(1))
    for line in range(1, count):
        following = cut_axis(lines, 0, range(line, line + 1))
        product = q.rescale(product.astype(INT64) * following.astype(INT64), factor)
    return q.saturate(q.rescale(product.astype(INT64), factor), node.output).reshape(*shape)


@visits("ARG_MAX ARG_MIN", f"{_NUMBERS} bool", inputs=2, max_version=3, limits="constant axis")
def visit_arg_extremum_operator(node: Node) -> Value:
    x = node.input(0)
    axis = resolve_axis(node.integer(1, "axis"), x.rank)
    require(x.shape[axis], "its axis is empty")
    first = first_extremum(x, "maximum" if node.op == "ARG_MAX" else "minimum", axis)
    return first.astype(node.index_type())


@visits("CUMSUM", f"{FLOAT} int32 int64", inputs=2, limits="constant axis")
def visit_cumsum_operator(node: Node) -> Value:
    """Builds a Hillis-Steele scan, in which each step doubles the span of every partial sum."""
    x, options = node.input(0), node.options(CumsumOptions)
    direction = -1 if options.reverse else 1
    axis = resolve_axis(node.integer(1, "axis"), x.rank)

    def delayed(x: Value, distance: int) -> Value:
        return pad_axis(x, axis, distance * direction, -distance * direction)

    if options.exclusive:
        x = delayed(x, 1)
    for power in range(max(x.shape[axis] - 1, 0).bit_length()):
        x = x + delayed(x, 2**power)
    return x


@visits("TOPK_V2", _NUMBERS, inputs=2, max_version=3, limits="constant k")
def visit_top_k_operator(node: Node) -> list[Value]:
    x, k = node.input(0), node.integer(1, "k")
    require(x.rank > 0 and 0 <= k <= x.shape[-1], "its k is out of range")
    require(len(node.outputs) == 2 and node.outputs[1].dtype in (INT32, INT16), "it has no indices")
    lines, length, shape = x.tensor.rows, x.shape[-1], (*x.shape[:-1], k)
    index_type = q.dtype_of(node.outputs[1])
    if lines * k == 0:
        return [node.builder.constant(np.zeros(shape, dtype)) for dtype in (x.dtype, index_type)]
    indices = largest_first(x.reshape(lines, length), k)
    values = look_up(x, indices + positions(x, indices.shape, 0) * length)
    return [values.reshape(*shape), indices.astype(index_type).reshape(*shape)]
