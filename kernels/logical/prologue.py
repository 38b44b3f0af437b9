"""A GEMV that computes its own source first."""

from dataclasses import dataclass

from tflite_gl.kernels.logical.attention import AttentionJoin
from tflite_gl.kernels.logical.expression import Expression
from tflite_gl.kernels.logical.normalization import Normalization
from tflite_gl.kernels.logical.operations import Gemm, Operation
from tflite_gl.kernels.logical.tensor import Tensor


@dataclass(frozen=True)
class GemvWithPrologue(Operation):
    """A GEMV whose source is the single row `finish(prologue)`. That row is never stored."""

    gemv: Gemm
    prologue: Normalization | AttentionJoin
    finish: Expression

    @property
    def whole_inputs(self) -> list[Tensor]:
        own = (tensor for tensor in self.gemv.whole_inputs if tensor is not self.gemv.source)
        return [*own, *self.prologue.whole_inputs]

    @property
    def expressions(self) -> list[Expression]:
        return [*self.prologue.expressions, self.finish]

    def result(self) -> Tensor:
        return self.gemv.result()
