"""Defines a GEMV that is fused with the normalization or attention join that feeds it."""

from dataclasses import dataclass

from tflite_gl.kernels.logical.attention import AttentionJoin
from tflite_gl.kernels.logical.expression import Expression
from tflite_gl.kernels.logical.normalization import Normalization
from tflite_gl.kernels.logical.operations import Gemm, Operation
from tflite_gl.kernels.logical.tensor import Tensor


@dataclass(frozen=True)
class GemvWithPrologue(Operation):
    """A GEMV that computes its single input row in the same shader, and never stores it.

    The row is the result of the operation `prologue`, with the expression `finish` applied.
    """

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
