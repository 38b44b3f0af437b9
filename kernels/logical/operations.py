"""The logical operations. They say what is computed; a kernel is chosen for each later."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from tflite_gl.kernels.logical.constants import literal, packed_texels
from tflite_gl.kernels.logical.expression import (
    Expression,
    can_evaluate,
    evaluate,
    tensors_in,
)
from tflite_gl.kernels.logical.tensor import (
    BOOL,
    FLOAT32,
    Array,
    DType,
    Shape,
    Tensor,
    accumulator,
    ceil_div,
)
from tflite_gl.kernels.logical.window import Window

Combine = Literal["add", "multiply", "minimum", "maximum"]
_UFUNCS = {"add": np.add, "multiply": np.multiply, "minimum": np.fmin, "maximum": np.fmax}
_MAX_SLICES_FOR_FUSED_INDICES = 16


def identity(combine: Combine, dtype: DType) -> Array:
    """The value that changes no total."""
    if combine in ("add", "multiply"):
        return np.asarray(combine == "multiply", dtype)
    if dtype == BOOL:
        return np.asarray(combine == "minimum")
    if dtype.kind == "f":
        return np.asarray(np.inf if combine == "minimum" else -np.inf, dtype)
    return np.asarray(np.iinfo(dtype).max if combine == "minimum" else np.iinfo(dtype).min, dtype)


class Operation(ABC):
    """A computation with one result. Its inputs and its result are never empty."""

    @cached_property
    def inputs(self) -> list[Tensor]:
        read = (tensor for root in self.expressions for tensor in tensors_in(root))
        return list(dict.fromkeys([*self.whole_inputs, *read]))

    @property
    def whole_inputs(self) -> list[Tensor]:
        """Those that must be stored. An elementwise op may fuse into its other inputs' reads."""
        return [field for field in vars(self).values() if isinstance(field, Tensor)]

    @property
    def expression_fields(self) -> dict[str, Expression]:
        return {name: field for name, field in vars(self).items() if isinstance(field, Expression)}

    @property
    def expressions(self) -> list[Expression]:
        return list(self.expression_fields.values())

    @abstractmethod
    def result(self) -> Tensor:
        """A new tensor of the result's shape and type."""

    def texels_of(self, tensor: Tensor) -> int:
        """What one of its tensors takes on the GPU."""
        return tensor.texels

    @property
    def can_fold(self) -> bool:
        """Whether `fold` can compute it from constants. Otherwise a shader does."""
        return False

    def fold(self) -> Array:
        raise NotImplementedError


@dataclass(frozen=True)
class _OverExpression(Operation):
    expression: Expression
    shape: Shape

    @cached_property
    def inputs(self) -> list[Tensor]:
        return list(tensors_in(self.expression))

    @property
    def whole_inputs(self) -> list[Tensor]:
        return []

    @property
    def expression_fields(self) -> dict[str, Expression]:
        return {"expression": self.expression}

    @property
    def can_fold(self) -> bool:
        return can_evaluate(self.expression)

    def fold(self) -> Array:
        return evaluate(self.expression, math.prod(self.shape))


@dataclass(frozen=True)
class Elementwise(_OverExpression):
    """Evaluates an expression at every index. It takes no epilogue: fusion grows the expression."""

    def result(self) -> Tensor:
        return Tensor(self.shape, self.expression.dtype)


@dataclass(frozen=True)
class Reduce(_OverExpression):
    """Combines an expression's values along one axis, which stays with a size of 1."""

    axis: int
    combine: Combine

    def result(self) -> Tensor:
        shape = (*self.shape[: self.axis], 1, *self.shape[self.axis + 1 :])
        return Tensor(shape, self.expression.dtype)

    def fold(self) -> Array:
        values = super().fold().reshape(self.shape)
        with np.errstate(all="ignore"):
            return np.asarray(_UFUNCS[self.combine].reduce(values, self.axis, values.dtype))


@dataclass(frozen=True)
class Concatenation(Operation):
    """It has no kernel: its inputs are written in place, or it becomes elementwise."""

    pieces: tuple[Tensor, ...]
    axis: int

    @property
    def whole_inputs(self) -> list[Tensor]:
        return list(self.pieces)

    def result(self) -> Tensor:
        shape, total = self.pieces[0].shape, sum(piece.shape[self.axis] for piece in self.pieces)
        return Tensor((*shape[: self.axis], total, *shape[self.axis + 1 :]), self.pieces[0].dtype)

    @property
    def can_fold(self) -> bool:
        return True

    def fold(self) -> Array:
        return np.concatenate([np.asarray(piece.data) for piece in self.pieces], self.axis)


@dataclass(frozen=True, kw_only=True)
class Gemm(Operation):
    """Sums of source times weights, whose last two axes are [depth, outputs].

    With a float source, the weights may be of a smaller type, and count as their plain numbers.
    """

    source: Tensor
    weights: Tensor
    zero_point: int = 0
    """Taken off each integer of the source. A window's padding counts as this value."""
    block_scales: Tensor | None = None
    """[blocks, outputs]: factors for the weights, each for a power of two of their rows."""

    def texels_of(self, tensor: Tensor) -> int:
        return packed_texels(tensor) if tensor is self.weights else tensor.texels


@dataclass(frozen=True, kw_only=True)
class Convolution(Gemm):
    """Source [batch, *space, groups, depth] by weights [groups, taps, depth, outputs].

    With one group, the source has no axis for it. The result is shaped like the source.
    """

    window: Window

    def result(self) -> Tensor:
        groups = self.source.shape[len(self.window.size) + 1 : -1]
        shape = (self.source.shape[0], *self.window.output_size, *groups, self.weights.channels)
        return Tensor(shape, accumulator(self.source.dtype))


@dataclass(frozen=True, kw_only=True)
class MatMul(Gemm):
    """Source [batch, rows, depth] by weights [batch, depth, outputs]."""

    def result(self) -> Tensor:
        shape = (*self.source.shape[:2], self.weights.channels)
        return Tensor(shape, accumulator(self.source.dtype))


@dataclass(frozen=True, kw_only=True)
class RoutedMatMul(Gemm):
    """Each row of source [rows, depth] by its own expert's weights [experts, depth, outputs]."""

    experts: Tensor
    """int32 [rows, 1], within the weights."""

    def result(self) -> Tensor:
        return Tensor((self.source.rows, self.weights.channels), accumulator(self.source.dtype))


@dataclass(frozen=True)
class Depthwise(Operation):
    """Source [batch, height, width, channels] by weights [taps, channels], as in a GEMM."""

    source: Tensor
    weights: Tensor
    window: Window
    zero_point: int = 0

    def result(self) -> Tensor:
        shape = (self.source.shape[0], *self.window.output_size, self.source.channels)
        return Tensor(shape, accumulator(self.source.dtype))


@dataclass(frozen=True)
class Pool(Operation):
    """Combines each window of [batch, *space, channels], leaving out its padding."""

    source: Tensor
    window: Window
    combine: Combine

    def result(self) -> Tensor:
        shape = (self.source.shape[0], *self.window.output_size, self.source.channels)
        dtype = self.source.dtype
        return Tensor(shape, accumulator(dtype) if self.combine == "add" else dtype)


def blend_table(low: Array, high: Array, low_weight: Array, high_weight: Array) -> Tensor:
    """For each output position, two source positions and their float32 or int32 weights."""
    columns = [low.astype(np.int32), high.astype(np.int32)]
    columns += [low_weight.view(np.int32), high_weight.view(np.int32)]
    return literal(np.stack(columns, axis=1))


@dataclass(frozen=True)
class Resize(Operation):
    """Blends [batch, height, width, channels] by a `blend_table` for each of the two axes.

    The tables settle every rounding rule before the run.
    """

    source: Tensor
    lines: Tensor
    columns: Tensor

    def result(self) -> Tensor:
        shape = (self.source.shape[0], self.lines.rows, self.columns.rows, self.source.channels)
        return Tensor(shape, accumulator(self.source.dtype))


@dataclass(frozen=True)
class Gather(Operation):
    """Picks a table row for each of `count` int32 indices, which are clamped to the table."""

    table: Tensor
    indices: Expression
    count: int

    @property
    def whole_inputs(self) -> list[Tensor]:
        # Each texel of a row computes the row's index again, so long rows read stored indices.
        is_long = self.table.slices > _MAX_SLICES_FOR_FUSED_INDICES
        return [self.table, *(tensors_in(self.indices) if is_long else ())]

    def result(self) -> Tensor:
        return Tensor((self.count, self.table.channels), self.table.dtype)

    @property
    def can_fold(self) -> bool:
        return can_evaluate(self.indices)

    def fold(self) -> Array:
        rows = np.asarray(self.table.data).reshape(self.table.rows, -1)
        return rows.take(evaluate(self.indices, self.count), axis=0, mode="clip")


@dataclass(frozen=True)
class Embedding(Operation):
    """For each clamped int32 index, that output's constant weights [depth, outputs], as floats.

    The weights are described as for a GEMM, so that a layer that is tied to them shares them.
    """

    weights: Tensor
    indices: Tensor
    block_scales: Tensor | None = None

    def texels_of(self, tensor: Tensor) -> int:
        return packed_texels(tensor) if tensor is self.weights else tensor.texels

    def result(self) -> Tensor:
        return Tensor((self.indices.size, self.weights.shape[0]), FLOAT32)


@dataclass(frozen=True)
class Fourier(Operation):
    """The Fourier transform of complex [batch, length, channels] along its length, a power of 2."""

    source: Tensor

    def result(self) -> Tensor:
        return Tensor(self.source.shape, self.source.dtype)


def roots_of_unity(powers: Array, order: int) -> Array:
    """exp(-2πi × power / order), exact at the quarter turns."""
    return np.asarray(np.exp(-2j * np.pi * powers / order).round(14))


@dataclass(frozen=True)
class Update(Operation):
    """The target, with a box of it replaced. Its kernel writes only the box, in place."""

    target: Tensor
    box: Expression
    box_shape: Shape
    starts: Expression
    """An int32 for each axis. They keep the box inside the target."""

    def result(self) -> Tensor:
        return Tensor(self.target.shape, self.target.dtype)


@dataclass(frozen=True)
class Merge(Operation):
    """One round of a merge sort: joins pairs of descending runs in keys [lines, runs, length, 4].

    A key's first three int32 components compare in turn. The smallest int32 in all marks a gap.
    """

    keys: Tensor
    keep: int

    def result(self) -> Tensor:
        lines, runs, length, _ = self.keys.shape
        return Tensor((lines, ceil_div(runs, 2), min(2 * length, self.keep), 4), self.keys.dtype)
