"""The caller's own textures as a model's inputs and outputs."""

import operator
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tflite_gl.abi.model import TensorInfo
from tflite_gl.errors import DelegateError
from tflite_gl.gl import enums
from tflite_gl.gl.device import Device
from tflite_gl.graph.movement import cut_axis, pad_axis
from tflite_gl.graph.value import GraphBuilder, Value
from tflite_gl.kernels.formats import InternalFormat, PixelFormat, TextureFormat, float_format
from tflite_gl.kernels.logical.functions import Function
from tflite_gl.kernels.logical.tensor import FLOAT32, Shape, Tensor
from tflite_gl.numerics.casts import cast


class Use(NamedTuple):
    """All that a plan depends on. The texture itself may change from run to run."""

    is_input: bool
    format: TextureFormat
    size: tuple[int, int]
    scale: float
    offset: float


@dataclass(frozen=True)
class _Binding:
    tensor_name: str
    texture: int
    is_input: bool
    scale: float
    offset: float


class Pictures:
    """A delegate's bindings. Each holds for every tensor with that index and name."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._bindings: dict[int, _Binding] = {}

    def bind(
        self,
        detail: Mapping[str, Any],
        texture: int | None,
        scale: float,
        offset: float,
        *,
        is_input: bool,
    ) -> None:
        if self._device.context.kind != "current":
            raise ValueError("binding a texture needs GLDelegate(context='current')")
        index = int(detail["index"])
        if texture is None:
            self._bindings.pop(index, None)
            return
        name = operator.index(texture)
        binding = _Binding(detail["name"], name, is_input, float(scale), float(offset))
        try:
            _channels(tuple(int(size) for size in detail["shape"]), self._inspect(binding))
        except DelegateError as error:
            raise ValueError(f"cannot bind tensor {detail['name']!r}: {error}") from None
        self._bindings[index] = binding

    def bound(self) -> list[int]:
        return list(self._bindings)

    def find(self, info: TensorInfo) -> tuple[int, Use] | None:
        """A tensor's texture, as that is now: the caller may have changed or deleted it."""
        binding = self._bindings.get(info.index)
        if binding is None or binding.tensor_name != info.name:
            return None
        return binding.texture, self._inspect(binding)

    def _inspect(self, binding: _Binding) -> Use:
        gl = self._device.gl

        def query() -> list[int]:
            if not gl.IsTexture(binding.texture):
                raise DelegateError(f"{binding.texture} is not a texture of this context")
            gl.BindTexture(enums.TEXTURE_2D, binding.texture)
            if gl.take_error():
                raise DelegateError(f"texture {binding.texture} is not a GL_TEXTURE_2D")
            names = (enums.TEXTURE_HEIGHT, enums.TEXTURE_WIDTH, enums.TEXTURE_INTERNAL_FORMAT)
            return [gl.query(gl.GetTexLevelParameteriv, enums.TEXTURE_2D, 0, n) for n in names]

        height, width, internal = self._device.context.run(query)
        stored = float_format(InternalFormat.RGBA8 if internal == PixelFormat.RGBA else internal)
        writable = stored and stored.internal_format != InternalFormat.RGBA8_SNORM
        if stored is None or not (binding.is_input or writable):
            raise DelegateError(
                f"texture {binding.texture} has the internal format {internal:#x}; use RGBA8, "
                "RGBA16F or RGBA32F (or RGBA8_SNORM for an input)"
            )
        return Use(binding.is_input, stored, (height, width), binding.scale, binding.offset)


def _channels(shape: Shape, use: Use) -> int:
    """A tensor's channels, if it is a picture of the texture's size."""
    for channels in range(1, 5):
        sizes = [*use.size, channels]
        if [n for n in shape if n != 1] == [n for n in sizes if n != 1]:
            return channels
    raise DelegateError(
        f"shape {list(shape)} is not one picture of {use.size[0]} rows and {use.size[1]} columns, "
        "as its texture is, with 1 to 4 channels"
    )


def read_picture(builder: GraphBuilder, info: TensorInfo, use: Use) -> tuple[Tensor, Value]:
    """The tensor that stands for the texture, and the input that is read from it."""
    assert info.dtype is not None
    picture = Tensor((1, *use.size, 4), FLOAT32, picture=use.format)
    texels = cut_axis(Value(builder, picture), 3, range(_channels(info.shape, use)))
    values = texels * use.scale + use.offset
    if info.dtype.kind != "f":
        values = values.apply(Function.ROUND_HALF_EVEN)
    return picture, cast(values, info.dtype).reshape(*info.shape)


def write_picture(value: Value, use: Use) -> Tensor:
    """The tensor to copy into the texture. As in OpenGL, a missing colour is 0 and alpha is 1."""
    channels = _channels(value.shape, use)
    texels = value.reshape(1, *use.size, channels).astype(FLOAT32) * use.scale + use.offset
    missing = np.array([0, 0, 0, channels < 4], FLOAT32)
    picture = (pad_axis(texels, 3, 0, 4 - channels) + missing).tensor
    picture.picture = use.format
    return picture
