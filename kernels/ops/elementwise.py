"""The elementwise map, which also serves every strided copy."""

from dataclasses import dataclass, replace

from tflite_gl.kernels.codegen.dispatch import Dispatch, Site
from tflite_gl.kernels.logical.expression import Expression, evaluate, tensors_in, terms
from tflite_gl.kernels.logical.tensor import Array, Shape, Tensor
from tflite_gl.kernels.operation import Operation


@dataclass(frozen=True)
class Elementwise(Operation):
    """Evaluates an expression at every index. It takes no epilogue: fusion grows the expression."""

    expression: Expression
    shape: Shape

    @property
    def inputs(self) -> list[Tensor]:
        return tensors_in(self.expression)

    def result(self) -> Tensor:
        return Tensor(self.shape, self.expression.dtype)

    def fold(self) -> Array | None:
        return evaluate(self.expression, self.result().size)

    def lower(self, site: Site) -> list[Dispatch]:
        return replace(site, epilogue=self.expression).launch(
            "elementwise",
            invocations=site.result.rows * site.result.slices,
            work=32 * len(terms(self.expression)),
        )
