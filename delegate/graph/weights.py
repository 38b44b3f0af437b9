"""Splits dequantized weights into stored integers and scales, so they stay small on the GPU."""

from typing import NamedTuple

from tflite_gl.graph.value import Value
from tflite_gl.kernels.logical.constants import Decoded, Stored, packed_texels
from tflite_gl.kernels.logical.recipe import Constant, Viewed
from tflite_gl.kernels.logical.tensor import FLOAT32, Shape, Tensor, ceil_div
from tflite_gl.kernels.logical.views import strided, strides_of

# A block must hold whole steps of any kernel's inner loop, and a word has up to 16 weights.
SMALLEST_BLOCK = 16


class Weights(NamedTuple):
    """Weights split into stored values and optional scales, whose product is the real weights.

    `block_scales` has a scale for each block along the reduction axis, and `output_scales` one for
    each output channel.
    """

    stored: Tensor
    block_scales: Tensor | None = None
    output_scales: Value | None = None
    """Scales of shape [groups, outputs], which are applied once to each finished sum."""

    def scale(self, sums: Value, *shape: int) -> Value:
        """Returns `sums` times the output scales, if any, which are first reshaped to `shape`."""
        return sums if self.output_scales is None else sums * self.output_scales.reshape(*shape)


def separate(weights: Value, groups: int = 1) -> Weights:
    """Splits weights into their stored values and their scales, if a kernel can apply the scales.

    The weights' last axis is the output channels. With several groups, the first axis is the group.
    """
    constant, outputs = weights.tensor.constant, weights.shape[-1]
    if not isinstance(constant, Decoded):
        return Weights(weights.tensor)
    stored = Tensor(weights.shape, constant.stored_dtype, constant.stored)
    if constant.scales is None:
        return Weights(stored)
    terms = weights.tensor.rows // groups
    if scales := _one_for_each_block(constant.scales, (groups, 1, terms, outputs)):
        return Weights(stored, output_scales=Value(weights.builder, scales).astype(FLOAT32))
    if groups == 1 and weights.rank > 1 and terms == weights.shape[-2]:
        for block in (2**bits for bits in range(terms.bit_length(), 0, -1)):
            shape = (1, terms // block, block, outputs)
            tiles = block >= SMALLEST_BLOCK and terms % block == 0
            if tiles and (scales := _one_for_each_block(constant.scales, shape)):
                return Weights(stored, block_scales=scales)
    return Weights(weights.tensor)


def _one_for_each_block(scales: Constant, shape: Shape) -> Tensor | None:
    """Reduces scales [groups, blocks, block, outputs] to [groups × blocks, outputs].

    Returns None if the scales vary within a block.
    """
    if not isinstance(scales, Viewed) or not isinstance(scales.source, Stored):
        return None
    groups, blocks, block, outputs = shape
    firsts = strided((groups * blocks, outputs), (block * outputs, 1))
    repeats = strided((groups * blocks, block, outputs), (outputs, 0, 1))
    kept = firsts.then(scales.view)
    if kept is None or repeats.then(kept) != scales.view:
        return None
    source = scales.source
    return Tensor((groups * blocks, outputs), source.elements.dtype, source.viewed(kept))


def in_pieces(weights: Value) -> list[Value]:
    """Splits constant weights [..., depth, outputs] along the last axis, to fit the textures.

    Weights that fit one texture, or are not constant, are returned as a list of one.
    """
    texels, slices = packed_texels(separate(weights).stored), weights.tensor.slices
    slices_that_fit = weights.builder.capacity // (texels // slices)
    if not weights.is_constant or not 0 < slices_that_fit < slices:
        return [weights]
    *leading, outputs = weights.shape
    width = 4 * ceil_div(slices, ceil_div(slices, slices_that_fit))
    shapes = {first: (*leading, min(width, outputs - first)) for first in range(0, outputs, width)}
    strides = strides_of(weights.shape)
    return [weights.view(strided(shape, strides, first), shape) for first, shape in shapes.items()]
