"""Prepares an 8-bit GEMM or depthwise convolution for shaders/dot_product.glsl."""

import math
from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from tflite_gl.kernels.codegen.launch import Launch
from tflite_gl.kernels.logical.centred import Centred
from tflite_gl.kernels.logical.operations import Depthwise, Gemm
from tflite_gl.kernels.logical.recipe import Constant
from tflite_gl.kernels.logical.tensor import INT32, Array, Shape, Tensor


@dataclass(frozen=True, eq=False)
class _WeightsTerms(Constant):
    """A layer's zero-point correction for each group and output channel.

    It is the sum of that channel's weights, multiplied by the input's zero point.
    """

    weights: Constant
    shape: Shape
    """The shape of the result, which is [groups, outputs]."""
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


def stored_weights_of(product: Gemm | Depthwise) -> Tensor:
    """Returns a layer's weights as the model stores them, before their zero point is subtracted."""
    weights, centred = product.weights, product.weights.constant
    return (
        Tensor(weights.shape, centred.dtype, centred.stored)
        if isinstance(centred, Centred)
        else weights
    )


def has_packable_types(product: Gemm | Depthwise) -> bool:
    """Whether both operands have the same 8-bit type, and the weights are constant."""
    source, weights = product.source, stored_weights_of(product)
    if source.dtype.itemsize > 1 or weights.dtype != source.dtype or weights.constant is None:
        return False
    return not weights.constant.narrow_bits


def can_pack(product: Gemm) -> bool:
    """Whether a GEMM can use packed 8-bit dot products, with four values in each 32-bit word."""
    # In the padding, a spare lane holds the source's zero point, which would meet the weights'.
    # All steps share one word of those, so that lane can be left out only if there is one step.
    source, is_centred = product.source, isinstance(product.weights.constant, Centred)
    is_ragged = source.slices > 1 and source.channels % 4 != 0
    return has_packable_types(product) and not (is_centred and is_ragged)


def define_zero_points(
    launch: Launch, product: Gemm | Depthwise, groups: int, depth: int
) -> dict[str, Hashable]:
    """Adds an 8-bit layer's zero-point corrections to a launch, and returns template variables.

    `depth` is the number of weights in a row of words, of which the last may be partly filled.
    """
    weights, outputs = product.weights.constant, product.weights.channels
    assert weights is not None
    terms = _WeightsTerms(weights, (groups, outputs), product.zero_point)
    launch.reads_table(weights_terms=Tensor((groups, outputs), INT32, terms))
    zero_point = weights.zero_point if isinstance(weights, Centred) else 0
    byte = bytes([zero_point & 0xFF])
    launch.uniforms(
        weights_zero_points=int.from_bytes(byte * min(depth, 4), "little"),
        last_zero_points=int.from_bytes(byte * (depth % 4 or 4), "little"),
    )
    return {
        "W": "ivec4",
        "Sum": "ivec4",
        "Bytes": "int" if product.source.dtype.kind == "i" else "uint",
        "has_weights_zero_point": zero_point != 0,
    }
