"""Converts a caller's texture to a model's input, and a model's output to a texture's texels."""

import numpy as np

from tflite_gl.abi.model import TensorInfo
from tflite_gl.compiler.schedule import BoundTexture
from tflite_gl.compiler.specs import TextureSpec, arrangements
from tflite_gl.graph.movement import cut_axis, pad_axis, transpose
from tflite_gl.graph.value import GraphBuilder, Value
from tflite_gl.kernels.logical.expression import Read
from tflite_gl.kernels.logical.functions import Function
from tflite_gl.kernels.logical.operations import Elementwise
from tflite_gl.kernels.logical.tensor import FLOAT32, Tensor
from tflite_gl.numerics.casts import cast


def read_texture(
    builder: GraphBuilder, info: TensorInfo, spec: TextureSpec
) -> tuple[BoundTexture, Value]:
    """Returns the binding for a caller's texture, and the model input computed from its texels."""
    assert info.dtype is not None
    channels, channels_first = arrangements(info.shape, spec.size)[0]
    texels = Tensor((1, *spec.size, 4), FLOAT32)
    values = _scaled(cut_axis(Value(builder, texels), 3, range(channels)), spec)
    if info.dtype.kind != "f":
        values = values.apply(Function.ROUND_HALF_EVEN)
    if channels_first:
        values = transpose(values, (0, 3, 1, 2))
    return BoundTexture(texels, spec.format), cast(values, info.dtype).reshape(*info.shape)


def write_texture(value: Value, spec: TextureSpec) -> BoundTexture:
    """Converts an output to RGBA texels, and returns their binding to a caller's texture.

    Missing colour channels are set to 0, and a missing alpha to 1.
    """
    channels, channels_first = arrangements(value.shape, spec.size)[0]
    if value.is_constant:
        value = value.builder.compute(Elementwise(Read(value.tensor), value.shape))
    if channels_first:
        value = transpose(value.reshape(1, channels, *spec.size), (0, 2, 3, 1))
    texels = _scaled(value.reshape(1, *spec.size, channels).astype(FLOAT32), spec)
    missing = np.array([0, 0, 0, channels < 4], FLOAT32)
    return BoundTexture((pad_axis(texels, 3, 0, 4 - channels) + missing).tensor, spec.format)


def _scaled(values: Value, spec: TextureSpec) -> Value:
    return values * np.array(spec.scale) + np.array(spec.offset)
