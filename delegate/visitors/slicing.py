"""Visitors for slicing, splitting and joining tensors."""

import numpy as np

from tflite_gl.abi.model import TensorInfo
from tflite_gl.abi.options import (
    ConcatenationOptions,
    PackOptions,
    SplitOptions,
    StridedSliceOptions,
)
from tflite_gl.dispatcher.node import Node, resolve_axis
from tflite_gl.dispatcher.table import ANY_TYPE, MANY, visits
from tflite_gl.errors import UnsupportedError, require, require_fit
from tflite_gl.graph.algebra import fail_if
from tflite_gl.graph.movement import concatenate, cut, cut_axis, split, stack, take_axis, with_size
from tflite_gl.graph.offsets import constant_difference
from tflite_gl.graph.value import Value
from tflite_gl.kernels.logical.functions import Function, round_half_away
from tflite_gl.kernels.logical.tensor import INT32, UINT8
from tflite_gl.numerics import quantization as q


def _element(vector: Value, position: int) -> Value:
    require(vector.rank == 1 and vector.dtype.kind == "i", "its bounds are not a list of integers")
    return cut_axis(vector, 0, range(position, position + 1))


def _cut_from(x: Value, axis: int, start: Value, size: int) -> Value:
    """Slices `size` elements along an axis, from a start that may be known only at run time."""
    fail_if((start < 0) | (start > x.shape[axis] - size), "a slice leaves its input")
    if size == x.shape[axis]:
        return x
    if start.data is not None:
        return cut_axis(x, axis, range(start.data.item(), start.data.item() + size))
    return take_axis(x, axis, start.astype(INT32) + np.arange(size))


@visits("SLICE", ANY_TYPE, inputs=3, max_version=8, limits="constant size")
def visit_slice_operator(node: Node) -> Value:
    x, begin, sizes = node.input(0), node.input(1), node.integers(2, "size")
    require(len(sizes) == begin.size == x.rank, "it does not have bounds for each axis")
    require(min(sizes, default=0) >= -1, "a size is negative")
    if begin.data is None and -1 not in sizes:
        for axis, size in enumerate(sizes):
            x = _cut_from(x, axis, _element(begin, axis), size)
        return x
    bounds = list(zip(node.integers(1, "start"), sizes, x.shape, strict=True))
    require_fit(all(start <= whole for start, _, whole in bounds), "a slice starts past its input")
    return cut(x, [range(start, whole if n == -1 else start + n) for start, n, whole in bounds])


@visits(
    "STRIDED_SLICE",
    ANY_TYPE,
    inputs=4,
    max_version=8,
    limits="a constant size",
)
def visit_strided_slice_operator(node: Node) -> Value:
    x, options, steps = (
        node.input(0),
        node.options(StridedSliceOptions),
        node.integers(3, "list of strides"),
    )
    require(len(steps) == node.input(1).size == node.input(2).size, "its bounds differ in length")
    entries = range(len(steps))
    ellipses = [entry for entry in entries if options.ellipsis_mask >> entry & 1]
    added = [e for e in entries if options.new_axis_mask >> e & 1 and e not in ellipses]
    skipped = x.rank - (len(steps) - len(ellipses) - len(added))
    require(len(ellipses) <= 1 and skipped >= 0, "its bounds do not fit its input")
    require(skipped > 0 or not ellipses, "its ellipsis covers no axis")

    ranges, shape = [range(size) for size in x.shape], list[int]()
    axis = 0
    for entry, step in enumerate(steps):
        if entry in ellipses:
            shape += x.shape[axis : axis + skipped]
            axis += skipped
        elif entry in added:
            shape.append(1)
        else:
            if options.shrink_axis_mask >> entry & 1:
                require(step > 0, "an axis shrinks with a stride that is not positive")
                start = _element(node.input(1), entry) * int(not options.begin_mask >> entry & 1)
                start = (start < 0).choose(start + x.shape[axis], start).apply(Function.MAXIMUM, 0)
                x, ranges[axis] = _cut_from(x, axis, start, 1), range(1)
            else:
                x, ranges[axis] = _cut_to_bounds(node, entry, step, x, axis)
                shape.append(len(ranges[axis]))
            axis += 1
    return cut(x, ranges).reshape(*shape, *x.shape[axis:])


def _cut_to_bounds(node: Node, entry: int, step: int, x: Value, axis: int) -> tuple[Value, range]:
    """Returns `x`, and the range of indices that a STRIDED_SLICE keeps along one axis.

    If the start is known only at run time, the returned `x` is already sliced to begin there.
    """
    options, size = node.options(StridedSliceOptions), x.shape[axis]
    start, end = _element(node.input(1), entry), _element(node.input(2), entry)
    if start.is_constant or (options.begin_mask | options.end_mask) >> entry & 1:
        return x, _strided_range(node, entry, step, size)
    if options.offset:
        length: int | None = _bound(end, "end")
    else:
        length = constant_difference(node.input(2), node.input(1), entry)
    # At an edge the CPU would give a shorter slice. That cannot happen in a model whose output has
    # a static size.
    if length is None or not 0 < length <= size or step <= 0 or node.output.dynamic_axes:
        raise UnsupportedError("its size is only known at run time")
    from_the_end = start < (0 if options.offset else -length)
    window = _cut_from(x, axis, from_the_end.choose(start + size, start), length)
    return window, range(0, length, step)


def _bound(value: Value, what: str) -> int:
    if (data := value.data) is None:
        raise UnsupportedError(f"its {what} is only known at run time")
    return int(data.item())


def _strided_range(node: Node, entry: int, step: int, size: int) -> range:
    options = node.options(StridedSliceOptions)
    require(step, "a stride is zero")
    begin, end = _element(node.input(1), entry), _element(node.input(2), entry)
    start = None if options.begin_mask >> entry & 1 else _bound(begin, "start")
    stop = None if options.end_mask >> entry & 1 else _bound(end, "end")
    if not options.offset:
        return range(size)[start:stop:step]
    first = slice(start, None, step).indices(size)[0]
    positions = range(first, first + _bound(end, "end"), step)
    require(
        positions == range(size)[first : stop and first + stop : step], "its offset is ambiguous"
    )
    return positions


@visits("SPLIT", ANY_TYPE, inputs=2, typed_input=1, max_version=5, limits="constant axis")
def visit_split_operator(node: Node) -> list[Value]:
    x, count = node.input(1), len(node.outputs)
    axis = resolve_axis(node.integer(0, "axis"), x.rank)
    require(
        node.options(SplitOptions).count == count > 0 and x.shape[axis] % count == 0,
        "it does not split evenly",
    )
    return split(x, axis, [x.shape[axis] // count] * count)


@visits("SPLIT_V", ANY_TYPE, inputs=3, max_version=3, limits="constant sizes and axis")
def visit_split_v_operator(node: Node) -> list[Value]:
    x, sizes = node.input(0), node.integers(1, "list of sizes")
    axis = resolve_axis(node.integer(2, "axis"), x.rank)
    if -1 in sizes:
        sizes[sizes.index(-1)] = x.shape[axis] - sum(sizes) - 1
    require(min(sizes, default=-1) >= 0 and sum(sizes) == x.shape[axis], "its sizes do not add up")
    return split(x, axis, sizes)


@visits("UNPACK", ANY_TYPE, max_version=6)
def visit_unpack_operator(node: Node) -> list[Value]:
    x = node.input(0)
    axis = resolve_axis(node.options(PackOptions).axis, x.rank)
    require(x.shape[axis] == len(node.outputs), "it does not have an output for each position")
    pieces = split(x, axis, [1] * x.shape[axis])
    return [piece.reshape(*with_size(x.shape, axis)) for piece in pieces]


@visits("PACK", ANY_TYPE, inputs=(1, MANY), max_version=5)
def visit_pack_operator(node: Node) -> Value:
    pieces = node.operands()
    q.require_same_quantization(*pieces, node.output)
    return stack(pieces, resolve_axis(node.options(PackOptions).axis, pieces[0].rank + 1))


@visits("CONCATENATION", ANY_TYPE, inputs=(1, MANY), max_version=7, limits="no fused activation")
def visit_concatenation_operator(node: Node) -> Value:
    pieces = node.operands()
    require(
        node.options(ConcatenationOptions).activation == q.NO_ACTIVATION,
        "it has a fused activation",
    )
    if pieces[0].dtype == UINT8 and node.output.quantization:
        pieces = [_requantized(piece, node.output) for piece in pieces]
    else:
        q.require_same_quantization(*pieces, node.output)
    if all(piece.rank == 0 for piece in pieces):
        return stack(pieces, 0)
    return concatenate(
        pieces, resolve_axis(node.options(ConcatenationOptions).axis, pieces[0].rank)
    )


def _requantized(x: Value, output: TensorInfo) -> Value:
    """Requantizes a uint8 input through a table that reproduces TFLite's float32 arithmetic."""
    (scale, zero_point), (output_scale, output_zero) = q.affine(x), q.affine(output)
    if (scale, zero_point) == (output_scale, output_zero):
        return x
    factor = scale * (np.float32(1) / output_scale)
    steps = np.arange(256, dtype=np.float32) * factor + np.float32(-zero_point) * factor
    table = np.clip(round_half_away(steps) + output_zero, 0, 255)
    return q.apply_table(x, x.builder.constant(table, UINT8))
