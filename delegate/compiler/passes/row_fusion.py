"""Fuses softmax, layer norm and RMS norm: an elementwise op, and its reductions along rows.

The pass matches the shape of the graph, so it does not matter which ops a converter chose.
"""

from tflite_gl.compiler.passes.budget import samplers_for
from tflite_gl.graph.statements import Graph, Statement
from tflite_gl.kernels.logical.expression import (
    Expression,
    Read,
    Result,
    replace_reads,
    tensors_in,
    terms,
)
from tflite_gl.kernels.logical.normalization import Normalization, RowStatistic
from tflite_gl.kernels.logical.operations import Elementwise, Reduce
from tflite_gl.kernels.logical.tensor import Shape, Tensor, same_texels
from tflite_gl.kernels.logical.views import strided
from tflite_gl.kernels.target import MAX_STEPS, Limits, Target

# Each reduction takes shared memory, and there is enough for four.
_MAX_REDUCTIONS = 4
# The statistics include the elementwise ops between reductions, such as a variance's root.
_MAX_STATISTICS, _LONGEST_CHAIN = 12, 4
_LEAST = Limits()


def fuse_rows(graph: Graph, target: Target) -> None:
    producers, readers, outputs = graph.producers(), graph.readers(), set(graph.outputs)
    fused: set[Statement] = set()
    for statement in reversed(graph.statements):
        operation = statement.operation
        if statement in fused or not isinstance(operation, Elementwise):
            continue
        for shape in _row_shapes(operation.expression, statement.output):
            rows = _Rows(shape, producers)
            expression = rows.over_elements(operation.expression)
            normalization = Normalization(tuple(rows.statistics), expression, shape)
            members = {statement, *(producers[tensor] for tensor in rows.names)}
            is_private = all(t not in outputs and readers[t].keys() <= members for t in rows.names)
            if is_private and _fits_one_dispatch(normalization, set(rows.names)):
                statement.fuse(normalization)
                fused |= members
                break


def _row_shapes(expression: Expression, output: Tensor) -> list[Shape]:
    """Returns the shapes [rows, channels] that a normalization ending in `expression` may have.

    In each, `rows` is the size of an input, which could thus hold one statistic for each row.
    """
    read = (tensor for tensor in tensors_in(expression) if tensor.constant is None)
    sizes = {t.size for t in read if t.size < output.size and output.size % t.size == 0}
    shapes = [(rows, output.size // rows) for rows in sorted(sizes)]
    return [shape for shape in shapes if same_texels(Tensor(shape, output.dtype), output)]


def _fits_one_dispatch(normalization: Normalization, statistics: set[Tensor]) -> bool:
    """Returns whether a normalization is within the limits of one dispatch.

    It must also compute its row statistics itself, and not read any of `statistics` as an input.
    """
    inputs = normalization.inputs
    return (
        0 < normalization.totals <= _MAX_REDUCTIONS
        and statistics.isdisjoint(inputs)
        and samplers_for(inputs, normalization.expressions) < _LEAST.samplers
        and normalization.steps_in_row <= _LEAST.group_size * MAX_STEPS
    )


class _Rows:
    """Collects the per-row statistics, such as means, that an expression reads."""

    def __init__(self, shape: Shape, producers: dict[Tensor, Statement]) -> None:
        self._shape, self._producers = shape, producers
        self._along_row = strided(shape, (1, 0)).simplified()
        self.names: dict[Tensor, Result] = {}
        self.statistics: list[RowStatistic] = []

    def over_elements(self, expression: Expression) -> Expression:
        def replacement(read: Read) -> Expression:
            is_per_row = [view.simplified() for view in read.views] == [self._along_row]
            return self._statistic(read) if is_per_row else read

        return replace_reads(expression, replacement)

    def _over_rows(self, expression: Expression) -> Expression:
        return replace_reads(expression, lambda read: read if read.views else self._statistic(read))

    def _statistic(self, read: Read) -> Expression:
        tensor = read.tensor
        if tensor in self.names:
            return self.names[tensor]
        if len(self.names) == _MAX_STATISTICS or not self._is_statistic(tensor):
            return read
        statement = self._producers[tensor]
        name = self.names[tensor] = Result(tensor.dtype, f"statistic{len(self.names)}")
        operation = statement.operation
        if isinstance(operation, Reduce):
            summed = self.over_elements(operation.expression)
            finish = self._over_rows(statement.epilogue)
            self.statistics.append(RowStatistic(name, operation.combine, summed, finish))
        else:
            assert isinstance(operation, Elementwise)
            finish = self._over_rows(operation.expression)
            self.statistics.append(RowStatistic(name, None, None, finish))
        return name

    def _is_statistic(self, tensor: Tensor, maps: int = _LONGEST_CHAIN) -> bool:
        """Whether a tensor holds one statistic for each row.

        It must be a reduction along the rows, or follow from one by at most `maps` elementwise ops.
        """
        if tensor not in self._producers or tensor.size != self._shape[0]:
            return False
        operation = self._producers[tensor].operation
        if isinstance(operation, Reduce):
            return operation.shape[operation.axis :] == self._shape[1:]
        if not maps or not isinstance(operation, Elementwise):
            return False
        reads = (term for term in terms(operation.expression) if isinstance(term, Read))
        return any(not r.views and self._is_statistic(r.tensor, maps - 1) for r in reads)
