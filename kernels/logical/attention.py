"""Defines attention as one logical operation."""

from dataclasses import dataclass
from typing import NamedTuple

from tflite_gl.kernels.logical.expression import Expression
from tflite_gl.kernels.logical.operations import Operation
from tflite_gl.kernels.logical.tensor import FLOAT32, Tensor

# Within these limits, a work group fits any shared memory, and no loop is too long for a driver.
MAX_DEPTH, MAX_KEYS = 256, 2**15


class KVLayout(NamedTuple):
    """Locates keys or values [heads, keys, depth] in another tensor, so that they need no copy."""

    tensor: Tensor
    depth: int
    row_step: int
    """The stride in tensor rows between keys, or between depth indices if `is_transposed`."""
    is_transposed: bool
    """Whether a texel's four lanes run along the keys, instead of along the depth."""
    zero_point: float = 0
    scale: float = 1
    """The scale of a quantized tensor. A key or a value is `(stored - zero_point) × scale`."""


@dataclass(frozen=True, kw_only=True)
class Attention(Operation):
    """Computes softmax(beta × scores(queries · keys)) · values for each head of keys and values.

    Query heads that share their keys and values count as one head with more rows.
    """

    queries: Expression
    """The queries, as an expression over [heads, rows, key depth]."""
    scores: Expression
    """The scale, cap and mask, as an expression over [heads, rows, keys] whose `Result` is QKᵀ."""
    mask: Expression | None
    """An expression that bounds `scores` from above, without needing QKᵀ.

    The kernel may skip keys for which the bound is hugely negative.
    """
    keys: KVLayout
    values: KVLayout
    starts: Tensor
    """An int32 tensor [heads, 4] that locates each head's keys and values in their tensors.

    Its columns are the keys' first row and slice, then the values' first row and slice.
    """
    rows: int
    key_count: int
    beta: float
    interleaving: tuple[int, int] = (1, 1)
    """The sizes (a, b) of two row axes that are swapped in the result.

    Rows [..., a, b] are stored as [..., b, a], so that each token's heads are adjacent.
    """
    parts: int = 1
    """How many parts the keys are split into. Above 1, an `AttentionJoin` must follow."""

    @property
    def whole_inputs(self) -> list[Tensor]:
        return [self.keys.tensor, self.values.tensor, self.starts]

    def result(self) -> Tensor:
        rows, depth = self.starts.rows * self.rows, self.values.depth
        return Tensor((self.parts, rows, depth + 4) if self.parts > 1 else (rows, depth), FLOAT32)


@dataclass(frozen=True)
class AttentionJoin(Operation):
    """Combines the partial results of an attention that was split along its keys."""

    partials: Tensor
    """The result of each split of the keys, as a tensor [parts, rows, depth + 4].

    A row holds the weighted sum of values, then the maximum score and the sum of softmax weights.
    """
    beta: float

    @property
    def parts(self) -> int:
        return self.partials.shape[0]

    def result(self) -> Tensor:
        return Tensor((self.partials.shape[1], self.partials.channels - 4), FLOAT32)
