"""Maps a tensor's texels to positions in a texture.

Four channels share a texel, and lanes past the last channel hold zero. There are two layouts.

- Linear: texel `row * slices + slice` wraps into lines of 2048, and into layers where the lines
  outgrow a 2-D texture. Any tensor fits, and most reshapes move nothing.
- Planar: rows run across and slices down, in bands. Neighbouring rows or slices are adjacent in the
  texture, which suits a GPU's tiled memory and its caches.
"""

import math
from typing import NamedTuple

from tflite_gl.kernels.logical.tensor import Tensor, ceil_div, is_wide

# `wrap` and `wrap_layered` in shaders/library/storage.glsl hold the same two numbers.
LINE_TEXELS = 2048
LAYER_LINES = 128
_MIN_PLANAR_ROWS = 16


class Extent(NamedTuple):
    """The size of a texture. A 2-D texture has no layers."""

    width: int
    height: int
    layers: int = 0

    @property
    def texels(self) -> int:
        return self.width * self.height * max(self.layers, 1)


def linear_extent(texels: int, texture_size: int) -> Extent:
    """Returns the smallest extent that holds a number of texels in the linear layout."""
    lines = ceil_div(texels, LINE_TEXELS)
    if lines <= texture_size:
        return Extent(min(texels, LINE_TEXELS), lines)
    return Extent(LINE_TEXELS, LAYER_LINES, ceil_div(lines, LAYER_LINES))


def band_bits(tensor: Tensor, texture_size: int) -> int | None:
    """Returns log2 of the tensor rows in each band of the planar layout.

    A band is a run of rows that lie side by side across the texture. Returns None if the planar
    layout does not suit the tensor.
    """
    if tensor.rows < _MIN_PLANAR_ROWS or tensor.slices == 1 or is_wide(tensor.dtype):
        return None
    # The texture is nearly square, so that a smaller tensor fits the texture of a larger one.
    bits = min(math.isqrt(tensor.texels).bit_length(), (tensor.rows - 1).bit_length())
    return bits if max(planar_extent(tensor, bits)) <= texture_size else None


def planar_extent(tensor: Tensor, bits: int) -> Extent:
    return Extent(min(tensor.rows, 1 << bits), ceil_div(tensor.rows, 1 << bits) * tensor.slices)
