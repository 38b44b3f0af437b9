"""Attention as one logical operation."""

from dataclasses import dataclass
from typing import NamedTuple

from tflite_gl.kernels.logical.expression import Expression
from tflite_gl.kernels.logical.operations import Operation
from tflite_gl.kernels.logical.tensor import FLOAT32, Tensor

# Within these, a work group's queries and totals fit any shared memory, and its loops any driver.
MAX_DEPTH, MAX_KEYS = 256, 2**15


class KVLayout(NamedTuple):
    """Keys or values [heads, keys, depth], read where they lie in another tensor."""

    tensor: Tensor
    depth: int
    row_step: int
    """From one key to the next; or if it is transposed, from one depth to the next."""
    is_transposed: bool
    """Whether a texel holds four keys, and not four depths."""
    zero_point: float = 0
    scale: float = 1
    """The tensor may be of a smaller type. A key or value is `(stored - zero_point) × scale`."""


@dataclass(frozen=True, kw_only=True)
class Attention(Operation):
    """softmax(beta × scores(queries · keys)) · values, for each head of keys and values.

    Query heads that share their keys and values count as one head with more rows.
    """

    queries: Expression
    """Over [heads, rows, key depth]."""
    scores: Expression
    """Over [heads, rows, keys], from QKᵀ as its `Result`: a scale, a cap and a mask."""
    mask: Expression | None
    """An upper bound of `scores`. Keys for which it is hugely negative may be skipped."""
    keys: KVLayout
    values: KVLayout
    starts: Tensor
    """int32 [heads, 4]: the row and slice at which a head's keys start, then its values."""
    rows: int
    key_count: int
    beta: float
    interleaving: tuple[int, int] = (1, 1)
    """Rows [..., a, b] of the result are stored as [..., b, a]: each token's heads together."""
    parts: int = 1
    """Above 1, the keys are shared out (flash decoding), and `AttentionJoin` ends the work."""

    @property
    def whole_inputs(self) -> list[Tensor]:
        return [self.keys.tensor, self.values.tensor, self.starts]

    def result(self) -> Tensor:
        rows, depth = self.starts.rows * self.rows, self.values.depth
        return Tensor((self.parts, rows, depth + 4) if self.parts > 1 else (rows, depth), FLOAT32)


@dataclass(frozen=True)
class AttentionJoin(Operation):
    """Joins the parts of an attention."""

    partials: Tensor
    """[parts, rows, depth + 4]: the weighted values, then the top score and the total weight."""
    beta: float

    @property
    def parts(self) -> int:
        return self.partials.shape[0]

    def result(self) -> Tensor:
        return Tensor((self.partials.shape[1], self.partials.channels - 4), FLOAT32)
