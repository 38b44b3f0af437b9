"""The logical operations. They say what is computed; a kernel is chosen for each later."""

import math
from abc import abstractmethod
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
    """Returns the identity element of a reduction, such as 0 for a sum."""
    if combine in ("add", "multiply"):
        return np.asarray(combine == "multiply", dtype)
    if dtype == BOOL:
        return np.asarray(combine == "minimum")
    if dtype.kind == "f":
        return np.asarray(np.inf if combine == "minimum" else -np.inf, dtype)
    return np.asarray(np.iinfo(dtype).max if combine == "minimum" else np.iinfo(dtype).min, dtype)


# This is not an ABC, since that would make the passes' many `isinstance` tests much slower.
class Operation:
    """A computation with one result. Its inputs and its result are never empty."""

    @cached_property
    def inputs(self) -> list[Tensor]:
        """The tensors that the operation reads, without duplicates."""
        read = (tensor for root in self.expressions for tensor in tensors_in(root))
        return list(dict.fromkeys([*self.whole_inputs, *read]))

    @property
    def whole_inputs(self) -> list[Tensor]:
        """The inputs that must exist in GPU memory, so their producers cannot be fused in.

        The other inputs are read through expressions, which allows fusion.
        """
        return [field for field in vars(self).values() if isinstance(field, Tensor)]

    @property
    def expression_fields(self) -> dict[str, Expression]:
        return {name: field for name, field in vars(self).items() if isinstance(field, Expression)}

    @property
    def expressions(self) -> list[Expression]:
        return list(self.expression_fields.values())

    @abstractmethod
    def result(self) -> Tensor:
        """Returns a new tensor with the result's shape and type."""

    def texels_of(self, tensor: Tensor) -> int:
        """Returns the number of texels that one of the operation's tensors takes on the GPU."""
        return tensor.texels

    @property
    def can_fold(self) -> bool:
        """Whether `fold` can compute the result from constants. If not, a shader computes it."""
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
    """Evaluates an expression at every index.

    It has no epilogue, as fusion extends the expression.
    """

    def result(self) -> Tensor:
        return Tensor(self.shape, self.expression.dtype)


@dataclass(frozen=True)
class Reduce(_OverExpression):
    """Reduces an expression's values along one axis, which stays in the result with a size of 1."""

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
    """Joins tensors along an axis.

    It has no kernel. Either its inputs are written in place, or a pass makes it elementwise.
    """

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
    """Multiplies a source by weights whose last two axes are [depth, outputs], and sums over depth.

    With a float source, the weights may have a smaller type, and are converted without scaling.
    """

    source: Tensor
    weights: Tensor
    zero_point: int = 0
    """The zero point that is subtracted from the source. A window's padding has this value."""
    block_scales: Tensor | None = None
    """The scales [blocks, outputs] of block-quantized weights.

    Each block covers a power-of-two number of the weights' rows.
    """

    def texels_of(self, tensor: Tensor) -> int:
        return packed_texels(tensor) if tensor is self.weights else tensor.texels


@dataclass(frozen=True, kw_only=True)
class Convolution(Gemm):
    """Convolves a source [batch, *space, groups, depth] by weights [groups, taps, depth, outputs].

    `taps` is the number of filter positions, such as 9 for 3×3. With one group, the source has no
    axis for the groups. The result has the same axes as the source.
    """

    window: Window

    def result(self) -> Tensor:
        groups = self.source.shape[len(self.window.size) + 1 : -1]
        shape = (self.source.shape[0], *self.window.output_size, *groups, self.weights.channels)
        return Tensor(shape, accumulator(self.source.dtype))


@dataclass(frozen=True, kw_only=True)
class MatMul(Gemm):
    """Multiplies a source [batch, rows, depth] by weights [batch, depth, outputs]."""

    def result(self) -> Tensor:
        shape = (*self.source.shape[:2], self.weights.channels)
        return Tensor(shape, accumulator(self.source.dtype))


@dataclass(frozen=True, kw_only=True)
class RoutedMatMul(Gemm):
    """A mixture-of-experts matmul, which multiplies each source row by its expert's matrix.

    The source is [rows, depth], and the weights are [experts, depth, outputs].
    """

    experts: Tensor
    """Each row's expert, as int32 [rows, 1]. Every index must be in range."""

    def result(self) -> Tensor:
        return Tensor((self.source.rows, self.weights.channels), accumulator(self.source.dtype))


@dataclass(frozen=True)
class Depthwise(Operation):
    """A depthwise convolution of a source [batch, height, width, channels].

    The weights are [filter height × filter width, channels].
    """

    source: Tensor
    weights: Tensor
    window: Window
    zero_point: int = 0

    def result(self) -> Tensor:
        shape = (self.source.shape[0], *self.window.output_size, self.source.channels)
        return Tensor(shape, accumulator(self.source.dtype))


@dataclass(frozen=True)
class Pool(Operation):
    """Reduces each window of [batch, *space, channels], and ignores the window's padding."""

    source: Tensor
    window: Window
    combine: Combine

    def result(self) -> Tensor:
        shape = (self.source.shape[0], *self.window.output_size, self.source.channels)
        dtype = self.source.dtype
        return Tensor(shape, accumulator(dtype) if self.combine == "add" else dtype)


def blend_table(low: Array, high: Array, low_weight: Array, high_weight: Array) -> Tensor:
    """Returns the linear interpolation table for one axis of a `Resize`.

    Each output position has a row with two source positions and their float32 or int32 weights.
    """
    columns = [low.astype(np.int32), high.astype(np.int32)]
    columns += [low_weight.view(np.int32), high_weight.view(np.int32)]
    return literal(np.stack(columns, axis=1))


@dataclass(frozen=True)
class Resize(Operation):
    """Interpolates [batch, height, width, channels], with a `blend_table` for each spatial axis.

    The tables are computed at prepare time, so the shader needs none of the ops' rounding rules.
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
    """An embedding lookup, which returns columns of constant weights [depth, outputs] as floats.

    The int32 indices are clamped to the table. The weights have a GEMM's layout, so a layer that is
    tied to the embedding shares them.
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
    """Computes the FFT of complex [batch, length, channels] along its length, a power of 2."""

    source: Tensor

    def result(self) -> Tensor:
        return Tensor(self.source.shape, self.source.dtype)


def roots_of_unity(powers: Array, order: int) -> Array:
    """Returns exp(-2πi × power / order), which is exact at multiples of a quarter turn."""
    return np.asarray(np.exp(-2j * np.pi * powers / order).round(14))


@dataclass(frozen=True)
class Update(Operation):
    """Overwrites a rectangular region (the box) of `target`, as DYNAMIC_UPDATE_SLICE does.

    The kernel works in place, and writes only that region.
    """

    target: Tensor
    box: Expression
    box_shape: Shape
    starts: Expression
    """The box's first position, as an int32 for each axis. The box must lie inside the target."""

    def result(self) -> Tensor:
        return Tensor(self.target.shape, self.target.dtype)


@dataclass(frozen=True)
class Merge(Operation):
    """One round of a merge sort, which joins pairs of descending runs in [lines, runs, length, 4].

    Keys are compared by their first three int32 components in turn. A key whose components are all
    the smallest int32 is padding.
    """

    keys: Tensor
    keep: int

    def result(self) -> Tensor:
        lines, runs, length, _ = self.keys.shape
        return Tensor((lines, ceil_div(runs, 2), min(2 * length, self.keep), 4), self.keys.dtype)
