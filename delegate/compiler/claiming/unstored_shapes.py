"""Decides whether to claim nodes that read a CPU node's output whose shape the model omits.

TFLite reports such a tensor as a scalar until its node is prepared, which happens after claiming.
"""

import contextlib
import itertools
from collections.abc import Iterator
from dataclasses import replace

from tflite_gl.abi.model import OMITTED, NodeInfo
from tflite_gl.compiler.claiming.repeated_nodes import RepeatedNodes
from tflite_gl.dispatcher.node import Scope
from tflite_gl.errors import UnsupportedError
from tflite_gl.kernels.logical.tensor import Shape
from tflite_gl.visitors import HOST_OPS, visit_node

# This trial size has many divisors, and is wider than any usual window.
_SIDE = 48
_MAX_RANK = 5


class UnstoredShapes:
    """Tracks the tensors whose shapes are not known yet, as the nodes are visited in order."""

    def __init__(self) -> None:
        self._unknown: set[int] = set()
        self._repeated = RepeatedNodes()

    def leave_on_cpu(self, node: NodeInfo, scope: Scope) -> None:
        self._unknown.update(index for index in node.outputs if not scope.tensor(index).shape)

    def visit(self, node: NodeInfo, scope: Scope) -> None:
        """Visits a node. If that fails, retries with likely shapes for its inputs of unknown shape.

        Raises UnsupportedError if every attempt fails.
        """
        unknown = [index for index in node.inputs if index in self._unknown]
        try:
            self._repeated.visit(node, scope)
        except UnsupportedError:
            if node.op in HOST_OPS or not unknown or not _builds_with_a_guess(node, scope, unknown):
                raise
        if unknown:
            self._unknown.update(i for i in node.outputs if not _is_constant(scope, i))


def _is_constant(scope: Scope, index: int) -> bool:
    return index in scope.values and scope.values[index].is_constant


def _builds_with_a_guess(node: NodeInfo, scope: Scope, unknown: list[int]) -> bool:
    # An integer tensor may hold a shape or a list of axes, so its own shape cannot be guessed.
    guessed = [
        index for index in unknown if scope.tensor(index).type_name not in ("int32", "int64")
    ]
    for shape in _likely_shapes(node, scope, unknown) if guessed else ():
        trial = replace(scope, values=dict(scope.values))
        with contextlib.suppress(UnsupportedError):
            for index in guessed:
                dtype = scope.value(index).dtype
                trial.define(scope.tensor(index), scope.builder.placeholder(shape, dtype))
            visit_node(node, trial)
            scope.values |= {index: trial.values[index] for index in node.outputs}
            return True
    return False


def _likely_shapes(node: NodeInfo, scope: Scope, unknown: list[int]) -> Iterator[Shape]:
    """Yields guesses for the shape of a node's inputs of unknown shape.

    The shapes of the node's other tensors come first, then image shapes with matching channels, and
    then any short constant list of integers, read as a shape.
    """
    others = [index for index in (*node.inputs, *node.outputs) if index not in (*unknown, OMITTED)]
    shapes = [(scope.values.get(index, None), scope.tensor(index)) for index in others]
    known = [stored.shape if value is None else value.shape for value, stored in shapes]
    yield from dict.fromkeys(filter(None, known))
    depths = dict.fromkeys([*(size for shape in known for size in reversed(shape)), _SIDE])
    for rank, depth in itertools.product(range(1, _MAX_RANK + 1), depths):
        yield (1, *[_SIDE] * (rank - 2), depth)[-rank:]
    for value, _ in shapes:
        # A short list of integers may be the target shape of a reshape.
        is_short = value is not None and value.rank == 1 and value.size <= 8
        if is_short and value is not None and value.dtype.kind == "i" and value.data is not None:
            yield tuple(abs(size) for size in value.data.tolist())
