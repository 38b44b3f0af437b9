"""Builds one loop body from the unrolled iterations of a loop, by comparing what each one reads."""

import itertools
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, cast

from tflite_gl.compiler.passes.elementwise_fusion import fuse_elementwise
from tflite_gl.compiler.passes.epilogue_fusion import fuse_epilogues
from tflite_gl.graph.statements import Graph, Statement, before_reshapes
from tflite_gl.kernels.logical.expression import Expression, Lookup, Read, rewrite_terms, terms
from tflite_gl.kernels.logical.operations import Elementwise, MatMul
from tflite_gl.kernels.logical.recurrence import Carried, Recurrence, Stage, Stepped
from tflite_gl.kernels.logical.tensor import Tensor, ceil_div
from tflite_gl.kernels.logical.views import Axis, View
from tflite_gl.kernels.target import Target


class IrregularError(Exception):
    """Raised when the iterations differ in a way that one loop body cannot express."""


class Iterations(NamedTuple):
    """The statements of consecutive iterations, each of which has `period` statements."""

    statements: Sequence[Statement]
    start: int
    """The position of the first statement in the graph, not counting reshapes."""
    period: int

    @property
    def length(self) -> int:
        return len(self.statements) // self.period

    def instances(self, place: int) -> Sequence[Statement]:
        """Returns the statement at one position of the body, from each iteration."""
        return self.statements[place :: self.period]

    def chunks(self, most: int) -> Iterator["Iterations"]:
        """Splits the iterations into nearly equal chunks of at most `most` iterations each."""
        count = ceil_div(self.length, most)
        ends = [self.length * number // count * self.period for number in range(count + 1)]
        for first, end in itertools.pairwise(ends):
            yield Iterations(self.statements[first:end], self.start + first, self.period)


class Body:
    """Builds a `Recurrence`, whose one loop body replaces a range of unrolled iterations."""

    def __init__(
        self,
        loop: Iterations,
        producers: Mapping[Tensor, Statement],
        places: Mapping[Tensor, int],
        last_reads: Mapping[Tensor, int],
        target: Target,
    ) -> None:
        self._loop, self._producers, self._places, self._target = loop, producers, places, target
        first, end = loop.statements[: loop.period], loop.start + len(loop.statements)
        self._outputs = [Tensor(each.output.shape, each.output.dtype) for each in first]
        self._graph, self._origin = Graph(), first[0].origin
        self._carried: dict[Hashable, Carried] = {}
        self._stepped: list[Stepped] = []
        self.exported = [
            place
            for place in range(loop.period)
            if any(last_reads.get(each.output, -1) >= end for each in loop.instances(place))
        ]
        """The positions in the body of the statements whose values are read after the loop."""

    def recurrence(self) -> Recurrence:
        graph, loop = self._graph, self._loop
        for place, output in enumerate(self._outputs):
            operations = [each.operation for each in loop.instances(place)]
            if isinstance(operations[0], MatMul):
                operation: MatMul | Elementwise = self._matmul(cast(list[MatMul], operations))
            else:
                operation = self._elementwise(cast(list[Elementwise], operations))
            graph.statements.append(Statement.of(operation, output, self._origin))
        results, carried = [self._outputs[n] for n in self.exported], list(self._carried.values())
        graph.outputs = [*results, *(each.next for each in carried)]
        for fuse in (fuse_epilogues, fuse_elementwise, fuse_epilogues):
            fuse(graph, self._target)
            graph.remove_dead_statements()
        if not carried or not results:
            raise IrregularError
        stages = (
            Stage(cast(MatMul | Elementwise, each.operation), each.epilogue, each.output)
            for each in graph.statements
        )
        return Recurrence(loop.length, (*stages,), (*carried,), (*self._stepped,), (*results,))

    def _matmul(self, matmuls: list[MatMul]) -> MatMul:
        wanted = matmuls[0].source
        source = self._tensor([each.source for each in matmuls])
        if source.shape != wanted.shape or source.constant:
            shaped = Tensor(wanted.shape, wanted.dtype)
            self._graph.statements.append(Statement.copy(source, shaped, self._origin))
            source = shaped
        return replace(matmuls[0], source=source)

    def _elementwise(self, operations: list[Elementwise]) -> Elementwise:
        first = operations[0]
        columns = zip(*(terms(each.expression) for each in operations), strict=True)

        def rewrite(term: Expression) -> Expression:
            fetches = cast(tuple[Read, ...], next(columns))
            if isinstance(term, Lookup):
                return Lookup(self._tensor([each.tensor for each in fetches]), term.index)
            return self._read(fetches, first) if isinstance(term, Read) else term

        return Elementwise(rewrite_terms(first.expression, rewrite), first.shape)

    def _read(self, reads: Sequence[Read], reader: Elementwise) -> Read:
        reads = self._through_slices(reads)
        first, tensor = reads[0], self._tensor([each.tensor for each in reads])
        offsets = [[view.offset for view in each.views] for each in reads]
        if all(each == offsets[0] for each in offsets) and len({r.fill_bits for r in reads}) == 1:
            return replace(first, tensor=tensor)
        steps = {after[0] - before[0] for before, after in itertools.pairwise(offsets)}
        is_outside = tensor not in {*self._outputs, *(c.state for c in self._carried.values())}
        if len(first.views) > 1 or first.padded or len(steps) > 1 or not is_outside:
            raise IrregularError
        along, own = Axis(len(reads), steps.pop(), 0, len(reads)), first.views[0]
        part = Tensor(reader.shape, tensor.dtype)
        self._stepped.append(Stepped(part, Read(tensor, (View((along, *own.axes), own.offset),))))
        return Read(part)

    def _through_slices(self, reads: Sequence[Read]) -> Sequence[Read]:
        """Returns an operand's reads in each iteration, redirected from slices to their source.

        This applies to a sequence that was sliced before the loop. Other reads are unchanged.
        """
        parts = [before_reshapes(each.tensor, self._producers) for each in reads]
        is_before = all(0 <= self._places.get(part, -1) < self._loop.start for part in parts)
        if reads[0].views or not is_before or len(set(parts)) == 1:
            return reads
        slices = [read for part in parts if (read := self._producers[part].copied)]
        kinds = {tuple(view.simplified().axes for view in each.views) for each in slices}
        return slices if len(slices) == len(reads) and len(kinds) == 1 else reads

    def _tensor(self, shaped: Sequence[Tensor]) -> Tensor:
        """Returns the body's tensor for an operand, given its tensor in each iteration."""
        loop, tensors = self._loop, [before_reshapes(each, self._producers) for each in shaped]
        places = [self._places.get(tensor, -1) - loop.start for tensor in tensors]
        if max(places) < 0:
            if len({_identity(tensor) for tensor in tensors}) > 1:
                raise IrregularError
            return tensors[0]
        lags = [place - number * loop.period for number, place in enumerate(places)]
        if len(set(lags[1:])) > 1 or lags[1] < -loop.period:
            raise IrregularError
        if lags[1] >= 0:
            if lags[0] != lags[1]:
                raise IrregularError
            return self._outputs[lags[0]]
        initial, following = tensors[0], self._outputs[lags[1]]
        if places[0] >= 0 or (initial.size, initial.dtype) != (following.size, following.dtype):
            raise IrregularError
        state = Carried(Tensor(shaped[0].shape, initial.dtype), initial, following)
        return self._carried.setdefault((following, _identity(initial)), state).state


def _identity(tensor: Tensor) -> Hashable:
    return (tensor.constant.key, tensor.size) if tensor.constant else tensor
