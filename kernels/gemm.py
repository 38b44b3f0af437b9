"""What the GEMM and GEMV kernels share."""

import math
from typing import Any, NamedTuple

import numpy as np

from tflite_gl.kernels.codegen.launch import Destination, Launch
from tflite_gl.kernels.logical.constants import largest_of
from tflite_gl.kernels.logical.operations import Convolution, Depthwise, Gemm, RoutedMatMul
from tflite_gl.kernels.logical.tensor import ceil_div
from tflite_gl.kernels.logical.window import Window
from tflite_gl.kernels.weights import read_weights

# Whole numbers up to here are exact as floats.
_EXACT_IN_FLOATS = 2**24


class Geometry(NamedTuple):
    """How pixels and groups interleave, in rows of the source and of the result."""

    pixels: int
    groups: int
    pixel_stride: int
    group_stride: int
    window: Window | None
    """None where each output pixel sees only its own source pixel."""

    @property
    def taps(self) -> int:
        return self.window.taps if self.window else 1


def geometry_of(product: Gemm) -> Geometry:
    source, groups = product.source, product.weights.shape[0]
    if isinstance(product, RoutedMatMul):
        return Geometry(source.rows, 1, 1, 0, None)
    if not isinstance(product, Convolution):
        return Geometry(source.shape[1], groups, 1, source.shape[1], None)
    window = product.window
    is_pointwise = window.is_pointwise(source.shape[1 : len(window.size) + 1])
    pixels = source.shape[0] * math.prod(window.output_size)
    return Geometry(pixels, groups, groups, 1, None if is_pointwise else window)


def is_exact_in_floats(operation: Gemm | Depthwise, count: int) -> bool:
    """Whether floats lose nothing on a sum of so many of its products.

    GPUs multiply floats two to four times as fast as integers.
    """
    source, weights = operation.source, operation.weights
    if source.dtype.kind == "f":
        return True
    limits = np.iinfo(source.dtype)
    farthest = max(limits.max - operation.zero_point, operation.zero_point - limits.min)
    largest = weights.constant.magnitude if weights.constant else largest_of(weights.dtype)
    return farthest * largest * count <= _EXACT_IN_FLOATS


def start_gemm(
    kernel: str,
    product: Gemm,
    destination: Destination,
    wanted_depth: int = 4,
    *,
    shares_source: bool = False,
) -> tuple[Launch, int, dict[str, Any]]:
    """A launch with all that shaders/gemm.glsl needs, the steps of a tap, and its variant."""
    source, geometry = product.source, geometry_of(product)
    launch = Launch(kernel, destination)
    (launch.interface.share if shares_source else launch.interface.read)("source", source)
    weights = read_weights(launch, product.weights, product.block_scales, wanted_depth)
    steps = ceil_div(source.slices, weights.step_slices)
    launch.uniforms(
        pixels=geometry.pixels,
        steps=steps,
        last_source_slice=source.slices - 1,
        zero_point=product.zero_point,
    )
    is_single = geometry.groups == 1 and not launch.target.family.compiles_slowly
    (launch.constants if is_single else launch.uniforms)(
        groups=geometry.groups,
        pixel_stride=geometry.pixel_stride,
        group_stride=geometry.group_stride * (geometry.groups > 1),
    )
    whole = geometry.taps * source.channels
    # To save a program, llvmpipe always moves on to integers after each step.
    sums_floats = source.dtype.kind == "f" or not launch.target.family.compiles_slowly
    variant = {
        "weights": weights,
        "W": "vec4" if is_exact_in_floats(product, weights.step_depth) else "ivec4",
        "Sum": "vec4" if sums_floats and is_exact_in_floats(product, whole) else "ivec4",
        "has_zero_point": source.dtype.kind != "f",
        "source_is_ragged": source.slices % weights.step_slices != 0,
    }
    return launch, steps, variant
