"""Where a tensor's elements lie in a texture.

Four channels share a texel, whose index is `row * slices + slice`. Lanes past the last channel
hold zero. Texels fold into lines of 2048, and into layers where the lines outgrow a 2-D texture,
so a tensor's size matters and its shape does not. An int64 slice takes two texels of words.
"""

from typing import NamedTuple

import numpy as np

from tflite_gl.kernels.formats import TextureFormat, texture_format
from tflite_gl.kernels.logical.tensor import FLOAT16, INT64, UINT32, Array, DType, Tensor, ceil_div

# `fold` and `fold_layered` in shaders/library/basic.glsl hold the same two numbers.
LINE_TEXELS = 2048
LAYER_LINES = 128


class Extent(NamedTuple):
    """The size of a texture. A 2-D texture has no layers."""

    width: int
    height: int
    layers: int = 0

    @property
    def texels(self) -> int:
        return self.width * self.height * max(self.layers, 1)


def storage_dtype(tensor: Tensor) -> DType:
    return FLOAT16 if tensor.half else tensor.dtype


def format_of(tensor: Tensor) -> TextureFormat:
    if tensor.picture:
        return tensor.picture
    return texture_format(UINT32 if tensor.dtype == INT64 else storage_dtype(tensor))


def texel_count(tensor: Tensor) -> int:
    return tensor.rows * tensor.slices * (2 if tensor.dtype == INT64 else 1)


def extent_of(tensor: Tensor, max_texture_size: int) -> Extent:
    """The smallest box that holds the tensor."""
    if tensor.picture:
        return Extent(tensor.shape[2], tensor.shape[1])
    texels = texel_count(tensor)
    lines = ceil_div(texels, LINE_TEXELS)
    if lines <= max_texture_size:
        return Extent(min(texels, LINE_TEXELS), lines)
    return Extent(LINE_TEXELS, LAYER_LINES, ceil_div(lines, LAYER_LINES))


def same_texels(a: Tensor, b: Tensor) -> bool:
    """Whether reshaping one into the other leaves every element where it is."""
    return a.size == b.size and (a.channels == b.channels or a.channels % 4 == b.channels % 4 == 0)


def to_texels(tensor: Tensor, texels: int) -> Array:
    """A constant's values as they are stored, filled up with zeros to a number of texels."""
    assert tensor.data is not None
    stored = np.zeros(texels * format_of(tensor).texel_bytes, np.uint8)
    dtype, lanes = storage_dtype(tensor), tensor.slices * 4
    rows = stored[: tensor.rows * lanes * dtype.itemsize].view(dtype).reshape(tensor.rows, lanes)
    rows[:, : tensor.channels] = tensor.data.reshape(tensor.rows, tensor.channels)
    return stored
