"""The geometry that convolutions and pools share."""

import math
from dataclasses import dataclass

from tflite_gl.kernels.logical.tensor import Shape


@dataclass(frozen=True)
class Window:
    """The sliding window of a convolution or pool, over the axes between batch and channels."""

    size: Shape
    stride: Shape
    dilation: Shape
    padding: Shape
    """The padding before each axis. The padding after it follows from the output's size."""
    output_size: Shape

    @property
    def taps(self) -> int:
        return math.prod(self.size)

    def is_pointwise(self, source_size: Shape) -> bool:
        """Whether each output pixel reads only the source pixel at its own position."""
        unmoved = not any(self.padding) and all(stride == 1 for stride in self.stride)
        return self.taps == 1 and unmoved and self.output_size == source_size
