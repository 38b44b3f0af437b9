"""Replaces many similar statements with one that computes them all along a new batch axis."""

import itertools
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np

from tflite_gl.graph.statements import Graph, Origin, Statement
from tflite_gl.kernels.logical.constants import Joined, literal
from tflite_gl.kernels.logical.expression import (
    Expression,
    Lookup,
    Read,
    replace_reads,
    terms,
)
from tflite_gl.kernels.logical.operations import (
    Concatenation,
    Elementwise,
    MatMul,
    Operation,
    Reduce,
)
from tflite_gl.kernels.logical.tensor import INT32, Shape, Tensor
from tflite_gl.kernels.logical.views import Axis, View, strided

_SMALL_POOL = 2**16


class Stacker:
    """Replaces each group of similar statements with one batched statement.

    The caller must stack a group after the groups whose results it reads.
    """

    def __init__(self, graph: Graph) -> None:
        self.added: list[Statement] = []
        self._producers, self._origin = graph.producers(), Origin(0, "")
        self._pools: dict[Tensor, tuple[Tensor, int]] = {}
        """Maps each tensor that `_pool` concatenated to the result, and its offset there."""

    def stack(self, group: Sequence[Statement]) -> None:
        """Adds one batched statement for a group, and rewrites each member as a slice of it."""
        self._origin = group[0].origin
        group = sorted(group, key=self._offset_of_input)
        whole = self._add(self._stacked([each.operation for each in group]))
        self.added[-1].absorbed += group
        for number, statement in enumerate(group):
            part = statement.output
            own = strided([part.size], [1], number * part.size)
            statement.fuse(Elementwise(Read(whole, (own,)), part.shape))

    def _offset_of_input(self, statement: Statement) -> int:
        """Returns the offset of a statement's largest computed input in the tensor that holds it.

        Sorting a group by this offset makes it read the previous group's result in order.
        """
        computed = [tensor for tensor in statement.inputs if tensor.constant is None]
        return self._locate(max(computed, key=lambda t: t.size))[1].offset if computed else 0

    def _add(self, operation: Operation) -> Tensor:
        self.added.append(Statement.of(operation, operation.result(), self._origin))
        return self.added[-1].output

    def _stacked(self, operations: Sequence[Any]) -> Operation:
        first, count = operations[0], len(operations)
        if isinstance(first, MatMul):
            return self._matmul(operations)
        if isinstance(first, Concatenation):
            columns = zip(*(each.pieces for each in operations), strict=True)
            pieces = (self._tensor(column, (count, *column[0].shape)) for column in columns)
            return Concatenation(tuple(pieces), first.axis + 1)
        expression = self._expression([each.expression for each in operations], first.shape)
        if isinstance(first, Reduce):
            return Reduce(expression, (count, *first.shape), first.axis + 1, first.combine)
        return Elementwise(expression, (count, *first.shape))

    def _matmul(self, matmuls: Sequence[MatMul]) -> MatMul:
        first, count = matmuls[0], len(matmuls)
        (batch, rows, depth), outputs = first.source.shape, first.weights.channels
        sources, weights = [each.source for each in matmuls], [each.weights for each in matmuls]
        if batch == 1 and _are_equal(weights):
            return replace(first, source=self._tensor(sources, (1, count * rows, depth)))
        return replace(
            first,
            source=self._tensor(sources, (count * batch, rows, depth)),
            weights=self._tensor(weights, (count * batch, depth, outputs)),
        )

    def _expression(self, roots: Sequence[Expression], shape: Shape) -> Expression:
        columns = zip(*map(terms, roots), strict=True)
        counterparts = {column[0]: cast(tuple[Read, ...], column) for column in columns}
        count, size = len(roots), Tensor(shape, INT32).size

        def stacked(read: Read) -> Read:
            tensors = [each.tensor for each in counterparts[read]]
            is_shared, source = _are_equal(tensors), read.tensor
            if is_shared and read.is_scalar:
                return Read(source)
            views = read.views or (strided([size], [int(source.size > 1)]),)
            # Each view gets a first axis, whose stride is the size of what that view leads into.
            strides = [*(view.size for view in views[1:]), 0 if is_shared else source.size]
            views = tuple(
                View((Axis(count, stride, 0, count), *view.axes), view.offset).simplified()
                for view, stride in zip(views, strides, strict=True)
            )
            whole = source if is_shared else self._tensor(tensors, (count, *source.shape))
            is_plain = len(views) == 1 and views[0].is_identity(whole.size)
            return Read(whole, () if is_plain else views, read.fill)

        return replace_reads(roots[0], stacked)

    def _tensor(self, parts: Sequence[Tensor], shape: Shape) -> Tensor:
        """Returns a tensor that holds the elements of the parts, one part after another."""
        if constants := tuple(part.constant for part in parts if part.constant):
            return Tensor(shape, parts[0].dtype, Joined(constants, len(parts) * parts[0].size))
        places = [self._locate(part) for part in parts]
        sources = list(dict.fromkeys(source for source, _ in places))
        if len(sources) > 1:
            # Small parts of large tensors are not worth a copy of those tensors.
            most = max(4 * len(parts) * parts[0].size, _SMALL_POOL)
            is_small = sum(source.size for source in sources) <= most
            self._pool(sources if is_small else list(dict.fromkeys(parts)))
            places = [self._locate(part) for part in parts]
        source, views = places[0][0], [view for _, view in places]
        steps = {b.offset - a.offset for a, b in itertools.pairwise(views)}
        if len(steps) == len({view.axes for view in views}) == 1:
            axes = (Axis(len(parts), steps.pop(), 0, len(parts)), *views[0].axes)
            whole = View(axes, views[0].offset).simplified()
            read = Read(source, () if whole.is_identity(source.size) else (whole,))
            return self._add(Elementwise(read, shape))
        indices = np.concatenate([view.indices() for view in views]).astype(INT32)
        return self._add(Elementwise(Lookup(source, Read(literal(indices.reshape(shape)))), shape))

    def _locate(self, part: Tensor) -> tuple[Tensor, View]:
        """Traces a tensor back through copies, and returns the source tensor and a view into it."""
        tensor, view = part, strided([part.size], [1]).simplified()
        while tensor in self._producers and (read := self._producers[tensor].copied):
            joined: View | None = view
            for inner in read.views:
                joined = joined and joined.then(inner)
            if joined is None or tensor in self._pools:
                break
            tensor, view = read.tensor, joined
        while tensor in self._pools:
            tensor, start = self._pools[tensor]
            view = View(view.axes, view.offset + start)
        return tensor, view

    def _pool(self, sources: Sequence[Tensor]) -> None:
        """Concatenates tensors into one flat tensor, so that a shader can gather from them all."""
        flat = tuple(self._add(Elementwise(Read(each), (each.size,))) for each in sources)
        pool = self._add(Concatenation(flat, 0))
        starts = itertools.accumulate((each.size for each in sources), initial=0)
        self._pools |= {each: (pool, start) for each, start in zip(sources, starts, strict=False)}


def identity_of(tensor: Tensor) -> Hashable:
    """Returns a key that only tensors with the same values share."""
    return tensor.constant.key if tensor.constant else tensor


def _are_equal(tensors: Sequence[Tensor]) -> bool:
    first = identity_of(tensors[0])
    return all(identity_of(each) == first for each in tensors[1:])
