"""Fuses group norm and instance norm: an elementwise op, and its sums over groups of channels.

Converters emit these with the channels first or last, and fold the scales into small ops on the
statistics. The pass expresses every read in terms of the final op's output index, so it accepts all
of these forms.
"""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tflite_gl.compiler.passes.budget import fits_one_shader, is_affordable
from tflite_gl.compiler.passes.elementwise_fusion import seen_through
from tflite_gl.graph.statements import Graph, Statement
from tflite_gl.kernels.logical.expression import (
    Call,
    Expression,
    Read,
    Result,
    replace_reads,
    rewrite_terms,
    tensors_in,
)
from tflite_gl.kernels.logical.normalization import GroupNormalization, RowStatistic
from tflite_gl.kernels.logical.operations import Combine, Elementwise, Reduce
from tflite_gl.kernels.logical.tensor import FLOAT32, Shape, Tensor
from tflite_gl.kernels.logical.views import View, permuted, strided, strides_of
from tflite_gl.kernels.target import MAX_STEPS, Limits, Target

_MAX_SUMS, _MAX_MEMBERS, _LONGEST_CHAIN = 4, 16, 4
_Producers = dict[Tensor, Statement]


def fuse_groups(graph: Graph, target: Target) -> None:
    producers, readers, outputs = graph.producers(), graph.readers(), set(graph.outputs)
    fused: set[Statement] = set()
    for statement in reversed(graph.statements):
        if statement in fused or not isinstance(statement.operation, Elementwise):
            continue
        for shape in _grouped_shapes(statement, producers):
            groups = _Groups(shape, producers)
            operation = groups.normalization(statement.operation.expression)
            inner, members = {m.output for m in groups.members}, {statement, *groups.members}
            is_private = all(t not in outputs and readers[t].keys() <= members for t in inner)
            if is_private and inner.isdisjoint(operation.inputs) and _fits(operation, statement):
                statement.fuse(operation)
                fused.update(groups.members)
                break


def _grouped_shapes(statement: Statement, producers: _Producers) -> Iterator[Shape]:
    """Yields the shapes [images, pixels, groups, channels per group] that a group norm may have.

    In each, images × groups equals the size of a reduction that the statement depends on.
    """
    output = statement.output
    for count in sorted({total.size for total in _sums_behind(statement, output.size, producers)}):
        for groups in range(1, math.gcd(count, output.channels) + 1):
            images = count // groups
            if count % groups == output.channels % groups == output.rows % images == 0:
                yield images, output.rows // images, groups, output.channels // groups


def _sums_behind(
    statement: Statement, size: int, producers: _Producers, maps: int = _LONGEST_CHAIN
) -> Iterator[Tensor]:
    """Yields the reduction results with fewer than `size` elements that a statement depends on.

    The search goes back through at most `maps` elementwise ops.
    """
    if maps and isinstance(statement.operation, Elementwise):
        for tensor in statement.inputs:
            if tensor.size < size and tensor in producers:
                if isinstance(producers[tensor].operation, Reduce):
                    yield tensor
                yield from _sums_behind(producers[tensor], size, producers, maps - 1)


def _fits(operation: GroupNormalization, statement: Statement) -> bool:
    whole = Statement.of(operation, statement.output, statement.origin)
    return (
        0 < operation.totals <= _MAX_SUMS
        and all(map(is_affordable, operation.expressions))
        and fits_one_shader(whole)
        and operation.steps_per_thread(Limits().group_size) <= MAX_STEPS
    )


def _joined(views: Sequence[View]) -> View | None:
    """Composes views into one, or returns None if they do not compose."""
    joined: View | None = views[0].simplified()
    for view in views[1:]:
        joined = joined and joined.then(view)
    return joined


def _to_total(reduction: Reduce) -> View:
    """Returns the view that maps each input index of a reduction to its output index."""
    strides = strides_of(reduction.result().shape)
    strides[reduction.axis] = 0
    return strided(reduction.shape, strides)


class _Groups:
    """Builds a `GroupNormalization` from an expression and the per-group sums that it reads."""

    def __init__(self, shape: Shape, producers: _Producers) -> None:
        images, pixels, groups, self._group_channels = shape
        self._shape, self._size = (images, pixels, groups * shape[3]), math.prod(shape)
        self._to_group = strided(shape, (groups, 0, 1, 0)).simplified()
        channels_first = permuted((images, self._shape[2], pixels), (0, 2, 1))
        self._orders = (strided([self._size], [1]), channels_first)
        self._producers = producers
        self._statistics: list[RowStatistic] = []
        self._totals: dict[Tensor, Result] = {}
        self._inlined = functools.cache(self._inline)
        self.members: dict[Statement, None] = {}

    def normalization(self, expression: Expression) -> GroupNormalization:
        expression = self._hoisted(replace_reads(expression, self._element))
        statistics = tuple(self._statistics)
        return GroupNormalization(statistics, expression, self._shape, self._group_channels)

    def _element(self, read: Read) -> Expression:
        if read.padded or read.tensor not in self._producers or len(self.members) > _MAX_MEMBERS:
            return read
        return self._inlined(read.tensor, read.views) or read

    def _inline(self, tensor: Tensor, views: tuple[View, ...]) -> Expression | None:
        statement = self._producers[tensor]
        if isinstance(statement.operation, Elementwise):
            if not any(_sums_behind(statement, self._size, self._producers)):
                return None
            self.members[statement] = None
            return self._seen(Read(tensor, views), statement.operation.expression)
        if not views or _joined(views) != self._to_group or not (total := self._total(tensor)):
            return None
        finish = rewrite_terms(statement.epilogue, lambda t: total if isinstance(t, Result) else t)
        return self._seen(Read(tensor, views), finish)

    def _seen(self, use: Read, definition: Expression) -> Expression:
        return replace_reads(seen_through(use, definition), self._element)

    def _total(self, tensor: Tensor) -> Result | None:
        """Returns the statistic that replaces a tensor of per-group sums, or None for others."""
        if tensor in self._totals:
            return self._totals[tensor]
        chain = self._sums_up_to(tensor)
        if not chain or math.prod(chain[0][1].shape) != self._size:
            return None
        to_total = [_to_total(reduction) for _, reduction in chain]
        order = next((o for o in self._orders if _joined([o, *to_total]) == self._to_group), None)
        if order is None:
            return None
        self.members |= {statement: None for statement, _ in chain}
        summed = self._seen(Read(tensor, (order,)), chain[0][1].expression)
        self._totals[tensor] = self._named("add", self._hoisted(summed), Result(FLOAT32))
        return self._totals[tensor]

    def _named(
        self, combine: Combine | None, summed: Expression | None, finish: Expression
    ) -> Result:
        name = Result(FLOAT32, f"statistic{len(self._statistics)}")
        self._statistics.append(RowStatistic(name, combine, summed, finish))
        return name

    def _hoisted(self, expression: Expression) -> Expression:
        """Returns an expression with its per-group subexpressions hoisted out as statistics.

        Such a subexpression, like the variance's square root, is then computed once for each group.
        """
        per_group: set[Expression] = set()

        @functools.cache
        def once(term: Expression) -> Expression:
            is_worth_it = term in per_group and isinstance(term, Call) and term.dtype == FLOAT32
            return self._named(None, None, term) if is_worth_it else term

        def rewrite(term: Expression) -> Expression:
            if isinstance(term, Call) and not per_group.issuperset(term.arguments):
                return replace(term, arguments=tuple(map(once, term.arguments)))
            if isinstance(term, Call | Result) or (isinstance(term, Read) and term.is_scalar):
                per_group.add(term)
            return term

        return rewrite_terms(expression, rewrite)

    def _sums_up_to(self, tensor: Tensor) -> list[tuple[Statement, Reduce]]:
        """Returns the chain of sums that ends in a tensor, starting with the innermost sum.

        A sum over several axes is built as such a chain.
        """
        statement = self._producers.get(tensor)
        if statement is None or not isinstance(reduction := statement.operation, Reduce):
            return []
        if reduction.combine != "add" or reduction.expression.dtype != FLOAT32:
            return []
        summed = reduction.expression
        is_plain = isinstance(summed, Read) and not summed.views
        earlier = self._sums_up_to(tensors_in(summed)[0]) if is_plain else []
        is_unfinished = earlier and isinstance(earlier[-1][0].epilogue, Result)
        return [*(earlier if is_unfinished else []), (statement, reduction)]
