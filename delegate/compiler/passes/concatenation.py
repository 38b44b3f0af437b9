"""Rewrites concatenations as elementwise ops, unless writing their inputs in place is cheaper."""

import itertools

import numpy as np

from tflite_gl.compiler.memory.regions import regions_of_pieces
from tflite_gl.graph.statements import Graph, Statement
from tflite_gl.kernels.logical.constants import literal
from tflite_gl.kernels.logical.expression import Call, Expression, Read
from tflite_gl.kernels.logical.functions import Function
from tflite_gl.kernels.logical.operations import Concatenation, Elementwise
from tflite_gl.kernels.logical.tensor import BOOL, INT32, Tensor, ceil_div
from tflite_gl.kernels.logical.views import bordered, strided
from tflite_gl.kernels.target import Target

# Each piece costs every output texel a fetch, and a shader has few texture units.
_MAX_FUSED_PIECES = 6


def lower_concatenations(graph: Graph, target: Target) -> None:
    producers, statements = graph.producers(), []
    for statement in graph.statements:
        operation = statement.operation
        if isinstance(operation, Concatenation) and not _pays_in_place(operation, producers):
            while len(operation.pieces) > _MAX_FUSED_PIECES:
                operation, partial = _in_groups(operation, statement)
                statements += partial
            statement.fuse(_as_elementwise(operation))
        statements.append(statement)
    graph.statements = statements


def _pays_in_place(concatenation: Concatenation, producers: dict[Tensor, Statement]) -> bool:
    """Whether writing a concatenation's inputs directly into its result saves dispatches.

    A few elementwise inputs are better fused, and an input that no statement computes needs a copy.
    """
    pieces = concatenation.pieces
    made = [producers[piece] for piece in dict.fromkeys(pieces) if piece in producers]
    if len(pieces) <= _MAX_FUSED_PIECES:
        made = [each for each in made if not isinstance(each.operation, Elementwise)]
    else:
        made = [each for each in made if not each.copied or not each.copied.views]
    return 2 * len(made) >= len(pieces) and regions_of_pieces(concatenation) is not None


def _in_groups(whole: Concatenation, statement: Statement) -> tuple[Concatenation, list[Statement]]:
    """Splits a concatenation of many inputs into two levels.

    Returns the outer concatenation, and the statements that concatenate each group of inputs.
    """
    size = ceil_div(len(whole.pieces), ceil_div(len(whole.pieces), _MAX_FUSED_PIECES))
    starts = range(0, len(whole.pieces), size)
    groups = (Concatenation(whole.pieces[start : start + size], whole.axis) for start in starts)
    partial = [
        Statement.of(_as_elementwise(group), group.result(), statement.origin) for group in groups
    ]
    return Concatenation(tuple(each.output for each in partial), whole.axis), partial


def _as_elementwise(concatenation: Concatenation) -> Elementwise:
    """Returns a concatenation as an elementwise op.

    The op pads each input to the result's shape, and selects one by the position along the axis.
    """
    axis, shape = concatenation.axis, concatenation.result().shape
    along = strided(shape, [int(number == axis) for number in range(len(shape))])
    position = Read(literal(np.arange(shape[axis], dtype=INT32)), (along,))
    ends = itertools.accumulate(piece.shape[axis] for piece in concatenation.pieces)
    result: Expression | None = None
    for piece, end in reversed(list(zip(concatenation.pieces, ends, strict=True))):
        amounts = [(0, 0)] * len(shape)
        amounts[axis] = end - piece.shape[axis], shape[axis] - end
        read = Read(piece, (bordered(piece.shape, amounts),), fill=None)
        is_before = Call(Function.IS_LESS, (position, Read(literal(np.asarray(end, INT32)))), BOOL)
        result = Call(Function.WHERE, (is_before, read, result), piece.dtype) if result else read
    assert result is not None
    return Elementwise(result, shape)
