"""The code that the GEMM, GEMV and depthwise kernels share."""

import math
import sys
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from tflite_gl.kernels.codegen.launch import Destination, Launch
from tflite_gl.kernels.logical.constants import largest_of
from tflite_gl.kernels.logical.operations import Convolution, Depthwise, Gemm, RoutedMatMul
from tflite_gl.kernels.logical.tensor import Tensor, ceil_div
from tflite_gl.kernels.logical.window import Window
from tflite_gl.kernels.requantization import with_lean_requantization
from tflite_gl.kernels.weights import read_weights

# A float holds every whole number up to this one exactly.
_EXACT_IN_FLOATS = 2**24


class Geometry(NamedTuple):
    """Describes how a GEMM's pixels and groups are ordered in the rows of its source and result."""

    pixels: int
    groups: int
    pixel_stride: int
    group_stride: int
    window: Window | None
    """The convolution's sliding window, or None for a matmul or a pointwise convolution."""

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


def largest_product(operation: Gemm | Depthwise) -> float:
    """Returns an upper bound on `abs((input - zero_point) * weight)`, or infinity for floats."""
    source, weights = operation.source, operation.weights
    if source.dtype.kind == "f":
        return math.inf
    limits = np.iinfo(source.dtype)
    farthest = max(limits.max - operation.zero_point, operation.zero_point - limits.min)
    return farthest * (
        weights.constant.magnitude if weights.constant else largest_of(weights.dtype)
    )


def exact_terms(operation: Gemm | Depthwise) -> int:
    """Returns how many integer products a float accumulator can add up without rounding.

    Kernels accumulate in floats because GPUs multiply them two to four times as fast as integers.
    An operation whose input is already float has no limit.
    """
    if operation.source.dtype.kind == "f":
        return sys.maxsize
    return int(_EXACT_IN_FLOATS // max(largest_product(operation), 1))


def launch_sums(
    kernel: str, operation: Gemm | Depthwise, destination: Destination, terms: int
) -> Launch:
    """Returns a new `Launch` for a kernel whose results are each a sum of `terms` products.

    The bound on those sums is used to pick the cheapest exact requantization for the epilogue.
    """
    largest, family = largest_product(operation) * terms, destination.target.family
    epilogue = with_lean_requantization(destination.epilogue, family, largest)
    return Launch(kernel, replace(destination, epilogue=epilogue))


def start_gemm(
    kernel: str,
    product: Gemm,
    destination: Destination,
    wanted_depth: int = 4,
    *,
    shares_source: bool = False,
    own_channels: int | None = None,
    stored_weights: Tensor | None = None,
) -> tuple[Launch, int, dict[str, Any]]:
    """Sets up a `Launch` for shaders/gemm.glsl, with the GEMM's input and weights bound.

    Returns the launch, the inner loop's trip count for each filter position, and the template's
    variables. With split-K, `own_channels` is the most input channels that one thread sums for each
    filter position. `stored_weights` replace the GEMM's weights, for a shader that corrects for
    their zero point itself.
    """
    source, geometry = product.source, geometry_of(product)
    launch = launch_sums(kernel, product, destination, geometry.taps * source.channels)
    (launch.interface.share if shares_source else launch.interface.read)("source", source)
    weights = read_weights(
        launch, stored_weights or product.weights, product.block_scales, wanted_depth
    )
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
    terms = geometry.taps * min(own_channels or source.channels, source.channels)
    # On llvmpipe every integer sum has integer accumulators, so that layers share one program.
    sums_floats = source.dtype.kind == "f" or not launch.target.family.compiles_slowly
    variant = {
        "weights": weights,
        "W": "vec4" if weights.step_depth <= exact_terms(product) else "ivec4",
        "Sum": "vec4" if sums_floats and terms <= exact_terms(product) else "ivec4",
        "has_zero_point": source.dtype.kind != "f",
        "source_is_ragged": source.slices % weights.step_slices != 0,
    }
    return launch, steps, variant
