"""Rearranges values. Most functions make a strided view, which fusion folds into its readers."""

import math
from collections.abc import Sequence

import numpy as np

from tflite_gl.errors import require, require_fit
from tflite_gl.graph.value import Value
from tflite_gl.graph.weights import in_pieces, separate
from tflite_gl.kernels.logical.expression import Lookup, Read
from tflite_gl.kernels.logical.operations import Concatenation, Elementwise, Embedding, Gather
from tflite_gl.kernels.logical.tensor import FLOAT32, INT32, Shape
from tflite_gl.kernels.logical.views import bordered, permuted, strided, strides_of

# A larger table of floats is packed like a GEMM's weights, so that a tied layer can share it.
_LARGEST_PLAIN_TABLE = 2**12
# Slicing a concatenation scans its pieces, so only short lists of pieces are remembered.
_MAX_PIECES_REMEMBERED = 8


def with_size(shape: Shape, axis: int, *sizes: int) -> Shape:
    """Returns `shape` with the size at `axis` replaced by `sizes`, which may be none or several."""
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def transpose(x: Value, order: Sequence[int]) -> Value:
    require(sorted(order) == list(range(x.rank)), f"{list(order)} is no permutation of the axes")
    return x.view(permuted(x.shape, order), [x.shape[axis] for axis in order])


def swap_last(x: Value) -> Value:
    """Transposes the last two axes."""
    return transpose(x, (*range(x.rank - 2), x.rank - 1, x.rank - 2))


def cut(x: Value, ranges: Sequence[range]) -> Value:
    """Slices a value, with one range of positions for each axis."""
    for positions, size in zip(ranges, x.shape, strict=True):
        inside = not positions or (0 <= positions[0] < size and 0 <= positions[-1] < size)
        require_fit(inside, f"a slice leaves the input's shape {list(x.shape)}")
    if (joined := x.builder.concatenations.get(x.tensor)) and (
        pieces := _pieces_within(x, joined, ranges)
    ):
        return concatenate(pieces, joined.axis)
    return _slice(x, ranges)


def _pieces_within(x: Value, joined: Concatenation, ranges: Sequence[range]) -> list[Value]:
    """Returns the inputs of a concatenation that make up a slice of it.

    The slice must cover entire inputs, or lie within one, which is then sliced. Otherwise the list
    is empty. This keeps an unrolled loop from copying the list that it fills.
    """
    axis, wanted, pieces, start = joined.axis, ranges[joined.axis], [], 0
    if wanted.step != 1 or any(r != range(x.shape[a]) for a, r in enumerate(ranges) if a != axis):
        return []
    for tensor in joined.pieces:
        piece, stop = Value(x.builder, tensor), start + tensor.shape[axis]
        if wanted.start <= start and stop <= wanted.stop:
            pieces.append(piece)
        elif start <= wanted.start < wanted.stop <= stop:
            own = range(wanted.start - start, wanted.stop - start)
            return [_slice(piece, [*ranges[:axis], own, *ranges[axis + 1 :]])]
        start = stop
    return pieces if sum(piece.shape[axis] for piece in pieces) == len(wanted) else []


def _slice(x: Value, ranges: Sequence[range]) -> Value:
    shape, strides = [len(positions) for positions in ranges], strides_of(x.shape)
    steps = [stride * r.step * (len(r) > 1) for stride, r in zip(strides, ranges, strict=True)]
    offset = sum(stride * r.start for stride, r in zip(strides, ranges, strict=True))
    return x.view(strided(shape, steps, offset), shape)


def cut_axis(x: Value, axis: int, positions: range) -> Value:
    """Slices a value along one axis."""
    return cut(x, [positions if a == axis else range(size) for a, size in enumerate(x.shape)])


def split(x: Value, axis: int, sizes: Sequence[int]) -> list[Value]:
    """Splits a value along an axis, into parts of the given sizes."""
    ends = np.cumsum(sizes, dtype=np.int64).tolist()
    return [cut_axis(x, axis, range(end - n, end)) for n, end in zip(sizes, ends, strict=True)]


def pad(x: Value, amounts: Sequence[Sequence[int]], fill: float = 0) -> Value:
    """Adds elements before and after each axis. A negative amount crops."""
    view = bordered(x.shape, amounts)
    require(all(axis.size >= 0 for axis in view.axes), "it crops more than its size")
    return x.view(view, [axis.size for axis in view.axes], fill)


def pad_axis(x: Value, axis: int, before: int, after: int, fill: float = 0) -> Value:
    return pad(x, [(before, after) if a == axis else (0, 0) for a in range(x.rank)], fill)


def repeat(x: Value, counts: Sequence[int]) -> Value:
    """Repeats each element in place, `counts[axis]` times along each axis, like `np.repeat`."""
    sizes = [n for pair in zip(x.shape, counts, strict=True) for n in pair]
    strides = [step for stride in strides_of(x.shape) for step in (stride, 0)]
    shape = [size * count for size, count in zip(x.shape, counts, strict=True)]
    return x.view(strided(sizes, strides), shape)


def concatenate(pieces: Sequence[Value], axis: int) -> Value:
    rest = with_size(pieces[0].shape, axis)
    for piece in pieces:
        matches = piece.rank == pieces[0].rank and with_size(piece.shape, axis) == rest
        require(piece.dtype == pieces[0].dtype, "its inputs differ in type")
        require_fit(matches, "its inputs differ in shape")
    pieces = [piece for piece in pieces if piece.shape[axis]] or pieces[:1]
    if len(pieces) == 1:
        return pieces[0]
    builder, joined = pieces[0].builder, Concatenation(tuple(p.tensor for p in pieces), axis)
    whole = builder.add(joined)
    if len(pieces) <= _MAX_PIECES_REMEMBERED and not whole.is_constant:
        builder.concatenations[whole.tensor] = joined
    return whole


def stack(pieces: Sequence[Value], axis: int) -> Value:
    return concatenate([p.reshape(*p.shape[:axis], 1, *p.shape[axis:]) for p in pieces], axis)


def positions(like: Value, shape: Shape, axis: int) -> Value:
    """Returns 0, 1, 2, ... along one axis, in a shape that broadcasts against `shape`."""
    counting = np.arange(shape[axis], dtype=np.int32)
    return like.builder.constant(counting.reshape(-1, *[1] * (len(shape) - axis - 1)))


def look_up(table: Value, index: Value) -> Value:
    """Returns a table's elements at flat int32 indices, which are clamped to the table."""
    return table.builder.add(Elementwise(Lookup(table.tensor, Read(index.tensor)), index.shape))


def take(x: Value, first_kept: int, index: Value) -> Value:
    """Gathers from `x` by int32 indices into its axes before `first_kept`, flattened into one.

    The result's shape is `index.shape + x.shape[first_kept:]`.
    """
    kept = x.shape[first_kept:]
    if index.size * math.prod(kept) == 0:
        return x.builder.constant(np.zeros((*index.shape, *kept), x.dtype))
    if picks := _evenly_spaced(index, math.prod(x.shape[:first_kept])):
        each = math.prod(kept)
        view = strided((len(picks), each), (picks.step * each, 1), picks.start * each)
        return x.view(view, (*index.shape, *kept))
    if math.prod(kept) == 1:
        return look_up(x, index).reshape(*index.shape, *kept)
    is_embedding = x.is_constant and x.dtype == FLOAT32 and x.size > _LARGEST_PLAIN_TABLE
    if is_embedding and not index.is_constant:
        table = x.reshape(x.size // math.prod(kept), math.prod(kept))
        return _embed(table, index.reshape(index.size)).reshape(*index.shape, *kept)
    rows = index.reshape(index.size, 1)
    if (rows_each := math.prod(kept[:-1])) > 1:
        rows = rows * rows_each + np.arange(rows_each, dtype=INT32)
    picked = x.builder.add(Gather(x.tensor, Read(rows.tensor), rows.size))
    return picked.reshape(*index.shape, *kept)


def _evenly_spaced(index: Value, count: int) -> range | None:
    """Returns constant indices as a range if they are evenly spaced in [0, count), or else None.

    An unrolled loop's counter is such an index.
    """
    if (data := index.data if index.size <= count else None) is None:
        return None
    first, *others = data.reshape(-1)[:2].tolist()
    step = others[0] - first if others else 1
    is_even = step != 0 and (np.diff(data.reshape(-1)) == step).all()
    is_inside = data.min() >= 0 and data.max() < count
    return range(first, first + step * data.size, step) if is_even and is_inside else None


def _embed(table: Value, index: Value) -> Value:
    """Looks up rows of a constant table that is stored like a GEMM's weights."""
    rows, first = None, 0
    for piece in in_pieces(swap_last(table)):
        parts, own = separate(piece), index - first if first else index
        found = table.builder.add(Embedding(parts.stored, own.tensor, parts.block_scales))
        if parts.output_scales is not None:
            found = found * look_up(parts.output_scales, own.reshape(index.size, 1))
        rows = found if rows is None else (own.reshape(index.size, 1) < 0).choose(rows, found)
        first += piece.shape[1]
    assert rows is not None
    return rows


def take_axis(x: Value, axis: int, index: Value) -> Value:
    """Computes `np.take` along an axis. The indices must be int32, and within that axis."""
    outer, shape = math.prod(x.shape[:axis]), with_size(x.shape, axis, *index.shape)
    if outer > 1:
        starts = np.arange(outer, dtype=INT32).reshape(-1, *[1] * index.rank) * x.shape[axis]
        index = index + starts
    return take(x, axis + 1, index).reshape(*shape)
