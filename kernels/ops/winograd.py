"""Computes a 3×3 convolution by Winograd's F(2×2, 3×3), with 16 multiplications in place of 36."""

import math
from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from tflite_gl.kernels.codegen.dispatch import Dispatch
from tflite_gl.kernels.codegen.launch import Destination, Launch
from tflite_gl.kernels.codegen.parameters import Divisor
from tflite_gl.kernels.codegen.window import window_uniforms
from tflite_gl.kernels.logical.operations import (
    Convolution,
    MatMul,
)
from tflite_gl.kernels.logical.recipe import Constant
from tflite_gl.kernels.logical.tensor import (
    FLOAT32,
    Array,
    Tensor,
    ceil_div,
)
from tflite_gl.kernels.logical.window import Window
from tflite_gl.kernels.ops.convolution import ConvolutionKernel
from tflite_gl.kernels.ops.kernel import Kernel
from tflite_gl.kernels.target import Target

_FILTER_TRANSFORM = np.array([[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]], FLOAT32)
# With fewer patches, the GEMM's tiles are partly idle, and reading the larger weights dominates.
_MIN_PATCHES = 32
# The transformed tensors are four times as large as the data, so their size is limited.
_MAX_SCRATCH_TEXELS = 2**21


@dataclass(frozen=True, eq=False)
class _TransformedFilter(Constant):
    taps: Constant

    def values(self) -> Array:
        transform = np.kron(_FILTER_TRANSFORM, _FILTER_TRANSFORM)
        return np.asarray(transform @ self.taps.values().reshape(9, -1)).ravel()

    @property
    def key(self) -> Hashable:
        return "winograd", self.taps.key

    @property
    def magnitude(self) -> float:
        return 2.25 * self.taps.magnitude


def _patches(convolution: Convolution) -> tuple[Window, int]:
    """Returns the sliding window that selects Winograd's 4×4 input patches, and the patch count."""
    counts = tuple(ceil_div(size, 2) for size in convolution.window.output_size)
    window = Window((4, 4), (2, 2), (1, 1), convolution.window.padding, counts)
    return window, convolution.source.shape[0] * math.prod(counts)


class WinogradKernel(Kernel[Convolution]):
    name = "winograd"
    computes = Convolution
    tunables = ConvolutionKernel.tunables

    def applies(self, operation: Convolution, target: Target) -> bool:
        source, weights, window = operation.source, operation.weights, operation.window
        if (window.size, window.stride, window.dilation) != ((3, 3), (1, 1), (1, 1)):
            return False
        scratch = 16 * _patches(operation)[1] * (source.slices + weights.slices)
        return (
            len(source.shape) == 4
            and weights.constant is not None
            and weights.dtype == FLOAT32
            and not target.stores_fp16
            and max(scratch, 2 * weights.texels) <= _MAX_SCRATCH_TEXELS
        )

    def pays(self, operation: Convolution, target: Target) -> bool:
        channels = min(operation.source.channels, operation.weights.channels)
        is_wide = channels >= target.tuning.winograd_channels
        return is_wide and _patches(operation)[1] >= _MIN_PATCHES

    def lower(self, operation: Convolution, destination: Destination) -> list[Dispatch]:
        source, weights = operation.source, operation.weights
        assert weights.constant is not None
        window, patches = _patches(operation)
        terms = destination.scratch((16, patches, source.channels), FLOAT32)
        products = destination.scratch((16, patches, weights.channels), FLOAT32)
        filters = Tensor((16, *weights.shape[2:]), FLOAT32, _TransformedFilter(weights.constant))
        product = MatMul(source=terms.output, weights=filters)
        before = Launch("winograd_in", terms).reads(source=source)
        before.uniforms(patches=patches, **window_uniforms(window, source))
        after = Launch("winograd_out", destination).reads(products=products.output)
        after.uniforms(
            patches=patches,
            patch_lines=Divisor(window.output_size[0], patches),
            patch_columns=Divisor(window.output_size[1], patches),
            output_size=operation.window.output_size,
        )
        return [
            *before.over((patches, source.slices, 1), work=512, spatial_rank=2),
            *ConvolutionKernel().lower(product, products),
            *after.over((patches, weights.slices, 1), work=512),
        ]
