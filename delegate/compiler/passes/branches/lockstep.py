"""Merges parallel branches statement by statement, for as long as they do the same operations."""

from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, cast

from tflite_gl.graph.statements import Statement
from tflite_gl.kernels.logical.constants import Joined, Stored
from tflite_gl.kernels.logical.expression import Lookup, Read, replace_reads, structure_of, terms
from tflite_gl.kernels.logical.operations import (
    Concatenation,
    Convolution,
    Depthwise,
    Elementwise,
    Gemm,
    Operation,
    Pool,
)
from tflite_gl.kernels.logical.recipe import Constant
from tflite_gl.kernels.logical.tensor import Shape, Tensor
from tflite_gl.kernels.logical.views import View, permuted, strided
from tflite_gl.kernels.target import Target
from tflite_gl.kernels.weights import may_store_as_fp16


class _Step(NamedTuple):
    """One step of a merge: a statement from each branch, and the statements that replace them."""

    group: list[Statement]
    joined: list[Statement]


class _UnlikeError(Exception):
    """Raised for a statement that cannot be joined with those of the other branches."""


class Lockstep:
    """A plan to merge parallel branches, whose first statements are `siblings`.

    The graph does not change until `apply` is called.
    """

    def __init__(
        self,
        siblings: list[Statement],
        earliest: Statement,
        readers: Mapping[Tensor, Collection[Statement]],
        outputs: Collection[Tensor],
        taken: Collection[Statement],
        target: Target,
    ) -> None:
        self._readers, self._outputs, self._target = readers, outputs, target
        self._steps: list[_Step] = []
        self._followed: set[Statement] = set()
        self._wholes: dict[Tensor, tuple[Tensor, int]] = {}
        """Maps each branch's tensor to the merged tensor that holds it, and the branch's index."""
        if split := siblings[0].copied:
            self._add(siblings, [Elementwise(Read(split.tensor), split.tensor.shape)])
        else:
            # Each GEMM may have its own copy of the source. Only the earliest copy is ready in
            # time.
            gemms = [cast(Gemm, each.operation) for each in siblings]
            self._add(siblings, [_side_by_side(gemms, cast(Gemm, earliest.operation).source)])
        for step in self._steps:  # the list grows during this loop
            branches = [self._by_kind(each.output, n, taken) for n, each in enumerate(step.group)]
            for kind in branches[0]:
                if all(kind in branch for branch in branches):
                    self._join([branch[kind] for branch in branches])

    def dispatches_saved(self) -> int:
        """Estimates how many dispatches merging the branches would save.

        Where the branches diverge, ops that would have fused as epilogues may cost extra
        dispatches.
        """
        kernels = [
            s.group for s in self._steps if not isinstance(s.group[0].operation, Elementwise)
        ]
        remainders = {self._remainder(tensor) for tensor in self._wholes} - {None}
        return sum(len(group) - 1 for group in kernels) - len(remainders)

    def apply(self, declared: set[Tensor]) -> list[_Step]:
        """Rewrites each branch's statements as slices of the merged results.

        Returns the steps, whose new statements the caller must insert into the graph.
        """
        for group, joined in self._steps:
            whole, start = joined[-1].output, 0
            for statement in group:
                part = statement.output
                read = Read(whole, (channel_slice(whole, start, part.channels),))
                statement.fuse(Elementwise(read, part.shape))
                start += part.channels
            if all(statement.output in declared for statement in group):
                declared.add(whole)
        return self._steps

    def _add(self, group: list[Statement], operations: Sequence[Operation]) -> None:
        self._record(group, [Statement.of(op, op.result(), group[0].origin) for op in operations])

    def _record(self, group: list[Statement], joined: list[Statement]) -> None:
        for statement in joined:
            statement.absorbed = group.copy()
        self._steps.append(_Step(group, joined))
        self._followed.update(group)
        self._wholes |= {each.output: (joined[-1].output, n) for n, each in enumerate(group)}

    def _by_kind(
        self, tensor: Tensor, branch: int, taken: Collection[Statement]
    ) -> dict[Hashable, Statement]:
        kinds = {}
        for reader in self._readers.get(tensor, ()):
            try:
                if reader not in self._followed and reader not in taken:
                    kinds[self._kind(reader, branch)] = reader
            except _UnlikeError:
                continue
        return kinds

    def _kind(self, statement: Statement, branch: int) -> Hashable:
        """Returns a key that is equal for statements that can be joined."""
        operation, output = statement.operation, statement.output

        def whole_of(tensor: Tensor) -> Tensor:
            whole, number = self._wholes.get(tensor, (tensor, -1))
            if number != branch:
                raise _UnlikeError
            return whole

        def describe(fetch: Read | Lookup) -> Hashable:
            constant = fetch.tensor.constant
            if isinstance(fetch, Lookup) and constant:
                return constant.key
            if isinstance(fetch, Read) and constant and _is_by_channel(fetch, output):
                return None
            if isinstance(fetch, Lookup) or fetch.views or fetch.tensor.channels != output.channels:
                raise _UnlikeError
            return whole_of(fetch.tensor)

        if isinstance(operation, Elementwise):
            return output.shape[:-1], structure_of(operation.expression, describe)
        if isinstance(operation, Pool):
            return whole_of(operation.source), operation.window, operation.combine
        if not isinstance(operation, Convolution | Depthwise) or not operation.weights.constant:
            raise _UnlikeError
        shape = None
        if isinstance(operation, Convolution):
            shape = operation.weights.shape
            if operation.block_scales or shape[0] > 1:
                raise _UnlikeError
        weights = shape, kind_of_weights(operation.weights, self._target)
        return whole_of(operation.source), operation.window, operation.zero_point, weights

    def _join(self, group: list[Statement]) -> None:
        first, operations = group[0].operation, [cast(Any, each.operation) for each in group]
        shape = (*group[0].output.shape[:-1], sum(each.output.channels for each in group))
        if Tensor(shape, group[0].output.dtype).texels > self._target.limits.tensor_texels:
            return
        if isinstance(first, Elementwise):
            self._add(group, [self._joined_elementwise(operations, shape)])
            return
        source, _ = self._wholes[operations[0].source]
        if isinstance(first, Pool):
            self._add(group, [replace(first, source=source)])
        elif isinstance(first, Depthwise):
            weights = _joined_outputs([each.weights for each in operations])
            self._add(group, [replace(first, source=source, weights=weights)])
        else:
            self._record(group, list(_as_groups(operations, source, shape, group[0])))

    def _joined_elementwise(self, operations: list[Elementwise], shape: Shape) -> Elementwise:
        columns = zip(*(terms(each.expression) for each in operations), strict=True)
        counterparts = {column[0]: cast(tuple[Read, ...], column) for column in columns}

        def joined(read: Read) -> Read:
            if read.tensor.constant is None:
                return Read(self._wholes[read.tensor][0])
            constants = [cast(Constant, each.tensor.constant) for each in counterparts[read]]
            if read.is_scalar and len({each.values().tobytes() for each in constants}) == 1:
                return Read(read.tensor)
            pieces = tuple(
                constant.viewed(strided([operation.shape[-1]], [int(own.tensor.size > 1)]))
                for constant, own, operation in zip(
                    constants, counterparts[read], operations, strict=True
                )
            )
            width = sum(each.shape[-1] for each in operations)
            row = Tensor((width,), read.dtype, Stored.evaluated(Joined(pieces, width), width))
            return Read(row, (_each_row(Tensor(shape, row.dtype)),))

        return Elementwise(replace_reads(operations[0].expression, joined), shape)

    def _remainder(self, tensor: Tensor) -> object:
        """Returns a key for the extra dispatch that a branch's tensor needs after the merge.

        The tensor becomes a slice, so ops that read it can no longer fuse into its kernel. The key
        is the tensor or concatenation that then has to be computed, or None if there is none.
        """
        readers = [each for each in self._readers.get(tensor, ()) if each not in self._followed]
        computes = False
        while tensor not in self._outputs and len(readers) == 1:
            if isinstance(readers[0].operation, Concatenation):
                return readers[0]
            if not isinstance(readers[0].operation, Elementwise):
                return tensor if computes and tensor in readers[0].operation.whole_inputs else None
            computes |= readers[0].copied is None
            tensor = readers[0].output
            readers = list(self._readers.get(tensor, ()))
        return tensor if computes or tensor in self._outputs else None


def channel_slice(whole: Tensor, first: int, channels: int) -> View:
    """Returns the view that selects some consecutive channels of each row."""
    return strided((whole.rows, channels), (whole.channels, 1), first)


def kind_of_weights(weights: Tensor, target: Target) -> Hashable:
    """Returns a key that is equal for weights that are stored in the same format."""
    bits = weights.constant and weights.constant.narrow_bits
    return weights.dtype, bits, may_store_as_fp16(weights, target)


def _each_row(grid: Tensor) -> View:
    return strided((grid.rows, grid.channels), (0, 1))


def _is_by_channel(read: Read, grid: Tensor) -> bool:
    views = [view.simplified() for view in read.views]
    is_row = views == [_each_row(grid).simplified()] or (not views and grid.rows == 1)
    return read.is_scalar or (is_row and read.tensor.size == grid.channels)


def _joined_outputs(weights: list[Tensor]) -> Tensor:
    """Concatenates constant weights of shape [..., outputs] along their last axis.

    The lazy constant joins them in the model's order, where each output's weights are contiguous.
    """
    rows, outputs = weights[0].rows, sum(each.channels for each in weights)
    pieces = tuple(
        each.constant.viewed(permuted((rows, each.channels), (1, 0)))
        for each in weights
        if each.constant
    )
    joined = Joined(pieces, rows * outputs).viewed(permuted((outputs, rows), (1, 0)))
    return Tensor((*weights[0].shape[:-1], outputs), weights[0].dtype, joined)


def _side_by_side(gemms: list[Gemm], source: Tensor) -> Gemm:
    scales = [each.block_scales for each in gemms if each.block_scales]
    weights = _joined_outputs([each.weights for each in gemms])
    block_scales = _joined_outputs(scales) if scales else None
    return replace(gemms[0], source=source, weights=weights, block_scales=block_scales)


def _as_groups(
    convolutions: list[Convolution], source: Tensor, shape: Shape, first: Statement
) -> Iterator[Statement]:
    """Yields the statements that run several convolutions as one grouped convolution.

    If each has one input and one output channel, the result is a depthwise convolution.
    """
    own, count = convolutions[0], len(convolutions)
    (_, taps, depth, outputs), joined = (
        own.weights.shape,
        _joined_outputs([c.weights for c in convolutions]),
    )
    assert joined.constant is not None
    if depth == outputs == 1 and len(shape) == 4:
        weights = Tensor((taps, count), joined.dtype, joined.constant)
        depthwise = Depthwise(source, weights, own.window, own.zero_point)
        yield Statement.of(depthwise, depthwise.result(), first.origin)
        return
    by_group = joined.constant.viewed(permuted((taps * depth, count, outputs), (1, 0, 2)))
    grouped = Tensor((*source.shape[:-1], count, depth), source.dtype)
    weights = Tensor((count, taps, depth, outputs), joined.dtype, by_group)
    convolution = replace(own, source=grouped, weights=weights)
    sums = convolution.result()
    yield Statement.copy(source, grouped, first.origin)
    yield Statement.of(convolution, sums, first.origin)
    yield Statement.copy(sums, Tensor(shape, sums.dtype), first.origin)
