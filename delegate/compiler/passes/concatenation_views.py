"""Replaces a concatenation of evenly spaced or consecutive parts of one tensor by a view.

Examples are a tiled mask, the steps of a recurrence, and branches that were fused side by side.
"""

import itertools
import math
from collections.abc import Mapping
from typing import NamedTuple

from tflite_gl.graph.statements import Graph, Statement, before_reshapes
from tflite_gl.kernels.logical.expression import Read
from tflite_gl.kernels.logical.operations import Concatenation, Elementwise
from tflite_gl.kernels.logical.tensor import Tensor
from tflite_gl.kernels.logical.views import Axis, View, strided
from tflite_gl.kernels.target import Target

_Axes = tuple[Axis, ...]


class _Piece(NamedTuple):
    """One input of a concatenation, described as a strided view of another tensor.

    The view's axes are split into those before, along and after the concatenation axis.
    """

    tensor: Tensor
    before: _Axes
    after: _Axes
    along: _Axes
    offset: int


def concatenations_as_views(graph: Graph, target: Target) -> None:
    producers = graph.producers()
    for statement in graph.statements:
        operation = statement.operation
        if isinstance(operation, Concatenation) and (read := _as_one_read(operation, producers)):
            statement.fuse(Elementwise(read, statement.output.shape))


def _as_one_read(whole: Concatenation, producers: Mapping[Tensor, Statement]) -> Read | None:
    """Returns one read that equals the concatenation, or None if there is none."""
    pieces: list[_Piece] = []
    for tensor in whole.pieces:
        piece = _piece_of(tensor, whole.axis, producers)
        if piece is None or (pieces and piece[:3] != pieces[0][:3]):
            return None
        pieces.append(piece)
    first, along = pieces[0], _evenly_spaced(pieces) or _in_order(pieces)
    if along is None:
        return None
    view = View(first.before + along + first.after, first.offset).simplified()
    return Read(first.tensor, () if view.is_identity(first.tensor.size) else (view,))


def _piece_of(piece: Tensor, axis: int, producers: Mapping[Tensor, Statement]) -> _Piece | None:
    tensor, view = before_reshapes(piece, producers), strided([piece.size], [1]).simplified()
    read = producers[tensor].copied if tensor in producers else None
    if read and len(read.views) == 1:
        tensor, view = before_reshapes(read.tensor, producers), read.views[0].simplified()
    size, inner = piece.shape[axis], math.prod(piece.shape[axis + 1 :])
    lines = (piece.size // (size * inner), size * inner), (size, inner), (inner, 1)
    before, along, after = (strided([n], [stride]).then(view) for n, stride in lines)
    if before is None or along is None or after is None:
        return None
    if View(before.axes + along.axes + after.axes, view.offset).simplified() != view:
        return None
    return _Piece(tensor, before.axes, after.axes, along.axes, view.offset)


def _evenly_spaced(pieces: list[_Piece]) -> _Axes | None:
    """Returns the view axes that step through all the inputs along the concatenation axis.

    Returns None unless the inputs have the same size and strides, and evenly spaced offsets.
    """
    steps = {b.offset - a.offset for a, b in itertools.pairwise(pieces)}
    if len(steps) > 1 or len({piece.along for piece in pieces}) > 1:
        return None
    return strided([len(pieces)], [steps.pop()]).axes + pieces[0].along


def _in_order(pieces: list[_Piece]) -> _Axes | None:
    """Returns one strided axis that covers all the inputs along the concatenation axis.

    Returns None unless the inputs have the same stride, and each starts where the previous ends.
    """
    strides = {axis.stride for piece in pieces for axis in piece.along}
    if len(strides) != 1:
        return None
    stride, size = strides.pop(), 0
    for piece in pieces:
        if piece.offset != pieces[0].offset + size * stride or len(piece.along) > 1:
            return None
        size += View(piece.along).size
    return strided([size], [stride]).axes
