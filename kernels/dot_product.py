"""Prepares an 8-bit GEMM for shaders/tile/packed_products.glsl, which multiplies packed words."""

import math
from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from tflite_gl.kernels.codegen.launch import Launch
from tflite_gl.kernels.logical.centred import Centred
from tflite_gl.kernels.logical.operations import Gemm
from tflite_gl.kernels.logical.recipe import Constant
from tflite_gl.kernels.logical.tensor import INT32, Array, Shape, Tensor


@dataclass(frozen=True, eq=False)
class _WeightsTerms(Constant):
    """A GEMM's zero-point correction for each group and output channel.

    It is the sum of that channel's weights, multiplied by the input's zero point.
    """

    weights: Constant
    shape: Shape
    zero_point: int

    def values(self) -> Array:
        by_output = self.weights.values().reshape(self.shape[0], -1, self.shape[-1])
        return np.asarray(by_output.sum(axis=1, dtype=INT32) * np.int32(self.zero_point)).ravel()

    @property
    def key(self) -> Hashable:
        return "weights terms", self.weights.key, self.shape, self.zero_point

    @property
    def magnitude(self) -> float:
        return math.inf

    @property
    def sources(self) -> tuple[Constant, ...]:
        return (self.weights,)


def stored_weights_of(product: Gemm) -> Tensor:
    """Returns a GEMM's weights as the model stores them, before their zero point is subtracted."""
    weights, centred = product.weights, product.weights.constant
    return (
        Tensor(weights.shape, centred.dtype, centred.stored)
        if isinstance(centred, Centred)
        else weights
    )


def can_pack(product: Gemm) -> bool:
    """Whether a GEMM can use packed 8-bit dot products, with four values in each 32-bit word.

    Both operands must have the same 8-bit type, and the weights must be constant.
    """
    source, weights = product.source, stored_weights_of(product)
    if source.dtype.itemsize > 1 or weights.dtype != source.dtype or weights.constant is None:
        return False
    # In the padding, a spare lane holds the source's zero point, which would meet the weights'.
    spare_lanes_count = weights is not product.weights and source.channels % 4 != 0
    return not (spare_lanes_count or weights.constant.narrow_bits)


def define_zero_points(launch: Launch, product: Gemm) -> dict[str, Hashable]:
    """Adds an 8-bit GEMM's zero-point corrections to a launch, and returns template variables."""
    weights, shape = product.weights.constant, product.weights.shape
    assert weights is not None
    terms = _WeightsTerms(weights, shape, product.zero_point)
    launch.reads_table(weights_terms=Tensor((shape[0], shape[-1]), INT32, terms))
    zero_point = weights.zero_point if isinstance(weights, Centred) else 0
    launch.uniforms(weights_zero_points=(zero_point & 0xFF) * 0x01010101)
    return {"W": "ivec4", "Sum": "ivec4", "has_weights_zero_point": zero_point != 0}
