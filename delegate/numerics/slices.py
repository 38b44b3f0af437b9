"""Computes the indexing that StableHLO's gather and scatter share."""

from collections.abc import Sequence

from tflite_gl.errors import require
from tflite_gl.graph.movement import positions, split, with_size
from tflite_gl.graph.value import Value
from tflite_gl.kernels.logical.tensor import INT32, INT64, Shape

BAD_AXES = "its axes do not fit its tensors"


class Slices:
    """The layout of a gather's result or a scatter's updates, as slices of an operand.

    `indices` holds each slice's start, as a vector along `vector_axis`. The result (or the
    updates) has two kinds of axis. Its `window_axes` run within a slice, one for each axis of the
    operand that is not `dropped`. Its other axes select the slice, as the axes of `indices` do.
    """

    def __init__(
        self,
        operand: Value,
        indices: Value,
        *,
        vector_axis: int,
        start_axes: Shape,
        window_axes: Shape,
        dropped: Shape,
    ) -> None:
        require(indices.dtype in (INT32, INT64), "its indices are not int32 or int64")
        require(0 <= vector_axis <= indices.rank, BAD_AXES)
        if vector_axis == indices.rank:
            indices = indices.reshape(*indices.shape, 1)
        self._batch = with_size(indices.shape, vector_axis)
        self._rank = len(self._batch) + len(window_axes)
        inner = [axis for axis in range(operand.rank) if axis not in dropped]
        require(
            _are_axes(start_axes, operand.rank)
            and _are_axes(dropped, operand.rank)
            and _are_axes(window_axes, self._rank)
            and list(window_axes) == sorted(window_axes)
            and (len(start_axes), len(window_axes)) == (indices.shape[vector_axis], len(inner)),
            BAD_AXES,
        )
        self._operand = operand
        self.along = dict(zip(inner, window_axes, strict=True))
        """Maps each of the operand's axes that is not dropped to its window axis."""
        self._starts = dict(
            zip(start_axes, split(indices, vector_axis, [1] * len(start_axes)), strict=True)
        )

    def shape(self, sizes: Sequence[int]) -> Shape:
        """Returns the shape of the result or the updates, for slices of these sizes."""
        batch = iter(self._batch)
        inner = {own: sizes[axis] for axis, own in self.along.items()}
        return tuple(inner[own] if own in inner else next(batch) for own in range(self._rank))

    def whole_axes(self, sizes: Sequence[int]) -> int:
        """Returns the number of the operand's trailing axes that every slice spans in full.

        The elements of those axes are contiguous, so they can be copied as one row.
        """
        count = 0
        for axis in reversed(range(self._operand.rank)):
            in_place = self.along.get(axis) == self._rank - 1 - count and axis not in self._starts
            if not in_place or sizes[axis] != self._operand.shape[axis]:
                break
            count += 1
        return count

    def coordinates(self, sizes: Sequence[int]) -> list[tuple[Value, Value]]:
        """Returns a (start, offset) pair for each operand axis that `whole_axes` does not count.

        For each row that is copied, `start` is where its slice begins on that axis, and `offset` is
        the row's position within the slice.
        """
        whole, zero = self.whole_axes(sizes), self._operand.builder.constant(0, INT32)
        rows = self.shape(sizes)[: self._rank - whole]
        by_slice = self.shape([1] * len(sizes))[: len(rows)]
        return [
            (
                self._starts[axis].reshape(*by_slice) if axis in self._starts else zero,
                positions(zero, rows, self.along[axis]) if axis in self.along else zero,
            )
            for axis in range(self._operand.rank - whole)
        ]


def _are_axes(axes: Shape, rank: int) -> bool:
    return len(set(axes) & set(range(rank))) == len(axes)
