"""Finds the constant difference between two integers that are known only at run time."""

import numpy as np

from tflite_gl.graph.statements import Statement
from tflite_gl.graph.value import Value
from tflite_gl.kernels.logical.bounds import scalar_of
from tflite_gl.kernels.logical.expression import Call, Expression, Read
from tflite_gl.kernels.logical.functions import Function
from tflite_gl.kernels.logical.operations import Concatenation, Elementwise
from tflite_gl.kernels.logical.tensor import Tensor

_Sum = tuple[tuple[Tensor, int] | None, int]
"""An integer of the form `tensor[index] + offset`, as ((tensor, index), offset).

A constant is (None, offset).
"""
_MAX_DEPTH = 16


def constant_difference(a: Value, b: Value, index: int) -> int | None:
    """Returns `a[index] - b[index]` if that is provably constant, and otherwise None.

    Both must be the same run-time number plus a constant, like a sliding window's start and end.
    """
    producers = a.builder.producers
    (base, offset), (other, start) = (
        _element(value.tensor, index, producers, _MAX_DEPTH) for value in (a, b)
    )
    return offset - start if base == other else None


def _element(tensor: Tensor, index: int, producers: dict[Tensor, Statement], depth: int) -> _Sum:
    """Returns `tensor[index]` as a base element plus a constant offset.

    The search goes back through at most `depth` statements.
    """
    if tensor.constant:
        return None, int(tensor.constant.values()[index])
    operation = producers[tensor].operation if depth and tensor in producers else None
    if isinstance(operation, Concatenation) and len(tensor.shape) == 1:
        for piece in operation.pieces:
            if index < piece.size:
                return _element(piece, index, producers, depth - 1)
            index -= piece.size
    found = None
    if isinstance(operation, Elementwise):
        found = _term(operation.expression, index, producers, depth - 1)
    return found or ((tensor, index), 0)


def _term(
    term: Expression, index: int, producers: dict[Tensor, Statement], depth: int
) -> _Sum | None:
    """Returns an expression's element as a base element plus a constant offset, or else None."""
    match term:
        case Read(tensor, views) if not term.padded:
            for view in views:
                index = int(view.indices()[index])
            return _element(tensor, 0 if term.is_scalar else index, producers, depth)
        case Call(Function.CLIP, (clipped, low, high)):
            limits = np.iinfo(term.dtype)
            is_whole_range = (scalar_of(low), scalar_of(high)) == (limits.min, limits.max)
            return _term(clipped, index, producers, depth) if is_whole_range else None
        case Call(Function.ADD | Function.SUBTRACT, arguments):
            a, b = (_term(each, index, producers, depth) for each in arguments)
            sign = 1 if term.function is Function.ADD else -1
            if a and b and b[0] is None:
                return a[0], a[1] + sign * b[1]
            if a and b and a[0] is None and sign > 0:
                return b[0], a[1] + b[1]
    return None
