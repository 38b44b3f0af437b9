"""Rearranging values. Most of it is a strided view, which fusion later folds into its readers."""

import functools
import math
import operator
from collections.abc import Sequence

import numpy as np

from tflite_gl.errors import require
from tflite_gl.graph.value import Value
from tflite_gl.kernels.logical.expression import Call, Expression, Lookup, Read
from tflite_gl.kernels.logical.functions import Function
from tflite_gl.kernels.logical.tensor import INT32, Shape
from tflite_gl.kernels.logical.views import Axis, View, strided, strides_of
from tflite_gl.kernels.ops.elementwise import Elementwise
from tflite_gl.kernels.ops.indexing import Gather

# Each piece costs every output texel a fetch, and a shader has few texture units.
_PIECES_AT_ONCE = 6


def with_size(shape: Shape, axis: int, *sizes: int) -> Shape:
    """The shape with one axis replaced by none, one or several."""
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def transpose(x: Value, order: Sequence[int]) -> Value:
    require(sorted(order) == list(range(x.rank)), f"{list(order)} is no permutation of the axes")
    shape, strides = [x.shape[axis] for axis in order], strides_of(x.shape)
    return x.view(strided(shape, [strides[axis] for axis in order]), shape)


def swap_last(x: Value) -> Value:
    return transpose(x, (*range(x.rank - 2), x.rank - 1, x.rank - 2))


def cut(x: Value, ranges: Sequence[range]) -> Value:
    """The elements at a range of positions on each axis."""
    for positions, size in zip(ranges, x.shape, strict=True):
        inside = not positions or (0 <= positions[0] < size and 0 <= positions[-1] < size)
        require(inside, f"a slice leaves the input's shape {list(x.shape)}")
    shape, strides = [len(positions) for positions in ranges], strides_of(x.shape)
    steps = [stride * r.step * (len(r) > 1) for stride, r in zip(strides, ranges, strict=True)]
    offset = sum(stride * r.start for stride, r in zip(strides, ranges, strict=True))
    return x.view(strided(shape, steps, offset), shape)


def cut_axis(x: Value, axis: int, positions: range) -> Value:
    return cut(x, [positions if a == axis else range(size) for a, size in enumerate(x.shape)])


def split(x: Value, axis: int, sizes: Sequence[int]) -> list[Value]:
    ends = np.cumsum(sizes).tolist()
    return [cut_axis(x, axis, range(end - n, end)) for n, end in zip(sizes, ends, strict=True)]


def _padding_view(shape: Shape, amounts: Sequence[Sequence[int]]) -> View:
    axes, offset = [], 0
    for size, stride, (before, after) in zip(shape, strides_of(shape), amounts, strict=True):
        total = before + size + after
        axes.append(Axis(total, stride, max(before, 0), min(before + size, total)))
        offset -= before * stride
    return View(tuple(axes), offset)


def pad(x: Value, amounts: Sequence[Sequence[int]], fill: float = 0) -> Value:
    """Adds elements before and after each axis. A negative amount crops."""
    view = _padding_view(x.shape, amounts)
    require(all(axis.size >= 0 for axis in view.axes), "it crops more than there is")
    return x.view(view, [axis.size for axis in view.axes], fill)


def pad_axis(x: Value, axis: int, before: int, after: int, fill: float = 0) -> Value:
    return pad(x, [(before, after) if a == axis else (0, 0) for a in range(x.rank)], fill)


def repeat(x: Value, counts: Sequence[int]) -> Value:
    """Repeats each element along each axis, where it stands."""
    sizes = [n for pair in zip(x.shape, counts, strict=True) for n in pair]
    strides = [step for stride in strides_of(x.shape) for step in (stride, 0)]
    return x.view(strided(sizes, strides), np.multiply(x.shape, counts, dtype=int).tolist())


def concatenate(pieces: Sequence[Value], axis: int) -> Value:
    """Each piece is padded to the whole with zero bits, and the pieces are or-ed together."""
    rest = with_size(pieces[0].shape, axis)
    for piece in pieces:
        matches = piece.rank == pieces[0].rank and with_size(piece.shape, axis) == rest
        require(matches and piece.dtype == pieces[0].dtype, "its inputs differ in shape or type")
    pieces = [piece for piece in pieces if piece.shape[axis]] or pieces[:1]
    if len(pieces) == 1:
        return pieces[0]
    if len(pieces) > _PIECES_AT_ONCE:
        share = math.ceil(len(pieces) / _PIECES_AT_ONCE)
        groups = [pieces[start : start + share] for start in range(0, len(pieces), share)]
        return concatenate([concatenate(group, axis) for group in groups], axis)
    total, start = sum(piece.shape[axis] for piece in pieces), 0
    reads: list[Expression] = []
    for piece in pieces:
        amounts = [(0, 0)] * piece.rank
        amounts[axis] = start, total - start - piece.shape[axis]
        reads.append(Read(piece.tensor, (_padding_view(piece.shape, amounts),)))
        start += piece.shape[axis]
    merged = functools.reduce(lambda a, b: Call(Function.BIT_OR, (a, b), a.dtype), reads)
    return pieces[0].builder.add(Elementwise(merged, with_size(pieces[0].shape, axis, total)))


def stack(pieces: Sequence[Value], axis: int) -> Value:
    return concatenate([p.reshape(*p.shape[:axis], 1, *p.shape[axis:]) for p in pieces], axis)


def positions(like: Value, shape: Shape, axis: int) -> Value:
    """0, 1, 2, ... along one axis, shaped to broadcast against `shape`."""
    counting = np.arange(shape[axis], dtype=np.int32)
    return like.builder.constant(counting.reshape(-1, *[1] * (len(shape) - axis - 1)))


def look_up(table: Value, index: Value) -> Value:
    """The table's elements at flat int32 indices, which are clamped to the table."""
    return table.builder.add(Elementwise(Lookup(table.tensor, Read(index.tensor)), index.shape))


def take(x: Value, first_kept: int, index: Value) -> Value:
    """Treats the axes before `first_kept` as one, and picks from it by int32 indices."""
    kept = x.shape[first_kept:]
    if index.size * math.prod(kept) == 0:
        return x.builder.constant(np.zeros((*index.shape, *kept), x.dtype))
    if math.prod(kept) == 1:
        return look_up(x, index).reshape(*index.shape, *kept)
    rows = index.reshape(index.size, 1)
    if (rows_each := math.prod(kept[:-1])) > 1:
        rows = rows * rows_each + np.arange(rows_each, dtype=INT32)
    picked = x.builder.add(Gather(x.tensor, rows.reshape(rows.size).tensor))
    return picked.reshape(*index.shape, *kept)


def take_axis(x: Value, axis: int, index: Value) -> Value:
    """NumPy's `take`, for int32 indices that are within the axis."""
    outer, shape = math.prod(x.shape[:axis]), with_size(x.shape, axis, *index.shape)
    if outer > 1:
        starts = np.arange(outer, dtype=INT32).reshape(-1, *[1] * index.rank) * x.shape[axis]
        index = index + starts
    return take(x, axis + 1, index).reshape(*shape)


def total_of(values: Sequence[Value]) -> Value:
    return functools.reduce(operator.add, values)
