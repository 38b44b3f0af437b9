"""Reads a model's input from an image's texels, and makes an image's texels from an output."""

from typing import NamedTuple

import numpy as np

from tflite_gl.abi.model import TensorInfo
from tflite_gl.compiler.boundary import BoundTexture
from tflite_gl.errors import DelegateError
from tflite_gl.graph.movement import cut_axis, pad_axis, transpose
from tflite_gl.graph.value import GraphBuilder, Value
from tflite_gl.kernels.formats import TextureFormat
from tflite_gl.kernels.logical.expression import Read
from tflite_gl.kernels.logical.functions import Function
from tflite_gl.kernels.logical.operations import Elementwise
from tflite_gl.kernels.logical.tensor import FLOAT32, Shape, Tensor
from tflite_gl.numerics.casts import cast


class TextureSpec(NamedTuple):
    """All of a bound texture that a plan depends on. Its name may change from run to run."""

    is_input: bool
    format: TextureFormat
    size: tuple[int, int]
    scale: tuple[float, ...]
    offset: tuple[float, ...]
    """One number, or one for each channel."""

    def scaled(self, values: Value) -> Value:
        return values * np.array(self.scale) + np.array(self.offset)


class Arrangement(NamedTuple):
    channels: int
    channels_first: bool


def arrangements(shape: Shape, size: tuple[int, int]) -> list[Arrangement]:
    """The ways in which a tensor is one image of a size. Channels last come first."""

    def fits(*sizes: int) -> bool:
        return [n for n in shape if n != 1] == [n for n in sizes if n != 1]

    found = [Arrangement(n, channels_first=False) for n in range(1, 5) if fits(*size, n)]
    if size != (1, 1):
        found += [Arrangement(n, channels_first=True) for n in range(2, 5) if fits(n, *size)]
    if not found:
        raise DelegateError(
            f"shape {list(shape)} is not one image of {size[0]} rows and {size[1]} columns, "
            "as its texture is, with 1 to 4 channels"
        )
    return found


def read_texture(
    builder: GraphBuilder, info: TensorInfo, spec: TextureSpec
) -> tuple[BoundTexture, Value]:
    """What stands for the texture, and the input that is read from it."""
    assert info.dtype is not None
    channels, channels_first = arrangements(info.shape, spec.size)[0]
    texels = Tensor((1, *spec.size, 4), FLOAT32)
    values = spec.scaled(cut_axis(Value(builder, texels), 3, range(channels)))
    if info.dtype.kind != "f":
        values = values.apply(Function.ROUND_HALF_EVEN)
    if channels_first:
        values = transpose(values, (0, 3, 1, 2))
    return BoundTexture(texels, spec.format), cast(values, info.dtype).reshape(*info.shape)


def write_texture(value: Value, spec: TextureSpec) -> BoundTexture:
    """What to copy into the texture. As in OpenGL, a missing colour is 0 and alpha is 1."""
    channels, channels_first = arrangements(value.shape, spec.size)[0]
    if value.is_constant:
        value = value.builder.compute(Elementwise(Read(value.tensor), value.shape))
    if channels_first:
        value = transpose(value.reshape(1, channels, *spec.size), (0, 2, 3, 1))
    texels = spec.scaled(value.reshape(1, *spec.size, channels).astype(FLOAT32))
    missing = np.array([0, 0, 0, channels < 4], FLOAT32)
    return BoundTexture((pad_axis(texels, 3, 0, 4 - channels) + missing).tensor, spec.format)
