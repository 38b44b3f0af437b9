"""A depthwise convolution and the pointwise one after it, as one logical operation."""

from dataclasses import dataclass

from tflite_gl.kernels.logical.expression import Expression
from tflite_gl.kernels.logical.operations import Convolution, Depthwise, Operation
from tflite_gl.kernels.logical.tensor import Tensor


@dataclass(frozen=True)
class SeparableConvolution(Operation):
    """A depthwise convolution fused with the pointwise convolution after it.

    The elementwise expression `between` is applied between the two. The intermediate tensor is
    never stored.
    """

    depthwise: Depthwise
    between: Expression
    pointwise: Convolution

    @property
    def whole_inputs(self) -> list[Tensor]:
        return [*self.depthwise.whole_inputs, self.pointwise.weights]

    def result(self) -> Tensor:
        return self.pointwise.result()
