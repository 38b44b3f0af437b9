"""A 3×3 convolution by Winograd's F(2×2, 3×3), which takes 16 multiplications in place of 36."""

import math
from dataclasses import dataclass

import numpy as np

from tflite_gl.kernels.codegen.dispatch import Dispatch, Site
from tflite_gl.kernels.codegen.parameters import Divisor
from tflite_gl.kernels.logical.tensor import FLOAT32, Tensor, ceil_div, constant
from tflite_gl.kernels.logical.window import Window
from tflite_gl.kernels.operation import Operation
from tflite_gl.kernels.ops.convolution import Convolution, MatrixProduct
from tflite_gl.kernels.target import Target

_FILTER_TRANSFORM = np.array([[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]], FLOAT32)
# With fewer, tiles of the matrix product stand idle, and the larger weights dominate.
_LEAST_TILES = 32


@dataclass(frozen=True)
class Winograd(Operation):
    """Stands in for a convolution. Its terms and products are four times as large as the data."""

    plain: Convolution

    @property
    def inputs(self) -> list[Tensor]:
        return self.plain.inputs

    def result(self) -> Tensor:
        return self.plain.result()

    def _patches(self) -> Window:
        window = self.plain.window
        counts = tuple(ceil_div(size, 2) for size in window.output_size)
        return Window((4, 4), (2, 2), (1, 1), window.padding, counts)

    def _tiles(self) -> int:
        return self.plain.source.shape[0] * math.prod(self._patches().output_size)

    def pays(self, target: Target, spare_texels: int) -> bool:
        source, weights, window = self.plain.source, self.plain.weights, self.plain.window
        applies = (window.size, window.stride, window.dilation) == ((3, 3), (1, 1), (1, 1))
        if (
            not applies
            or len(source.shape) != 4
            or weights.data is None
            or weights.dtype != FLOAT32
        ):
            return False
        scratch = 16 * self._tiles() * (source.slices + weights.slices)
        return (
            not target.half
            and min(source.channels, weights.channels) >= target.tuning.winograd_channels
            and self._tiles() >= _LEAST_TILES
            and scratch <= spare_texels
            and max(scratch, 2 * weights.rows * weights.slices) <= target.limits.tensor_texels
        )

    def lower(self, site: Site) -> list[Dispatch]:
        source, weights, patches = self.plain.source, self.plain.weights, self._patches()
        tiles, (lines, columns) = self._tiles(), patches.output_size
        taps = np.asarray(weights.data).reshape(9, -1)
        transformed = np.kron(_FILTER_TRANSFORM, _FILTER_TRANSFORM) @ taps
        terms = site.scratch((16, tiles, source.channels), FLOAT32)
        products = site.scratch((16, tiles, weights.channels), FLOAT32)
        product = MatrixProduct(terms.output, constant(transformed.reshape(16, *weights.shape[2:])))
        return [
            *terms.launch(
                "winograd_in",
                invocations=tiles * source.slices,
                work=512,
                inputs={"source": source},
                parameters={"tiles": tiles, **patches.parameters(source.shape[1:3])},
                spatial_rank=2,
            ),
            *product.lower(products),
            *site.launch(
                "winograd_out",
                invocations=tiles * weights.slices,
                work=512,
                inputs={"products": products.output},
                parameters={
                    "tiles": tiles,
                    "tile_lines": Divisor(lines),
                    "tile_columns": Divisor(columns),
                    "output_size": self.plain.window.output_size,
                },
            ),
        ]
