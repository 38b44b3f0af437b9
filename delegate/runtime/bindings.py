"""Binds the caller's own textures to a model's inputs and outputs."""

import warnings
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tflite_gl.compiler.specs import TextureSpec, arrangements
from tflite_gl.errors import DelegateError
from tflite_gl.gl import enums
from tflite_gl.gl.device import Device
from tflite_gl.kernels.formats import InternalFormat, PixelFormat, TextureFormat, float_format
from tflite_gl.kernels.logical.tensor import Shape

# A fetch fills in the missing channels, and a copy drops the spare ones.
_WITH_FOUR_CHANNELS: dict[int, int] = {
    **dict.fromkeys((PixelFormat.RGBA, enums.RGB, enums.RGB8, enums.R8), InternalFormat.RGBA8),
    enums.R16F: InternalFormat.RGBA16F,
    enums.R32F: InternalFormat.RGBA32F,
}


class TextureBinding(NamedTuple):
    tensor_name: str
    texture: int
    spec: TextureSpec

    def texture_name(self) -> int:
        return self.texture


class TextureBindings:
    """The textures that the caller has bound to one interpreter's tensors."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self.by_index: dict[int, TextureBinding] = {}

    def describe(
        self, texture: int, shape: Shape, scale: ArrayLike, offset: ArrayLike, *, is_input: bool
    ) -> TextureSpec:
        """Returns a texture's `TextureSpec`. Raises unless it fits a tensor of this shape."""
        stored, size = inspect_texture(self._device, texture, is_input=is_input)
        factors, offsets = (tuple(np.asarray(n, float).ravel().tolist()) for n in (scale, offset))
        channels = arrangements(shape, size)[0].channels
        if {len(factors), len(offsets)} - {1, channels}:
            raise DelegateError(f"scale and offset take one number, or one for each of {channels}")
        if len(arrangements(shape, size)) > 1:
            warnings.warn(
                f"shape {list(shape)} could have its channels first, but they are taken as last",
                RuntimeWarning,
                stacklevel=4,
            )
        return TextureSpec(is_input, stored, size, factors, offsets)

    def inspect_again(self, index: int) -> None:
        """Rereads the size and format of the texture that is bound to tensor `index`.

        A caller who resizes a tensor may have resized its texture too.
        """
        name, texture, spec = self.by_index[index]
        stored, size = inspect_texture(self._device, texture, is_input=spec.is_input)
        self.by_index[index] = TextureBinding(
            name, texture, spec._replace(format=stored, size=size)
        )


def inspect_texture(
    device: Device, texture: int, *, is_input: bool
) -> tuple[TextureFormat, tuple[int, int]]:
    """Returns the four-channel equivalent of a caller's texture format, and (height, width)."""
    gl = device.gl

    def query() -> list[int]:
        if not gl.IsTexture(texture):
            raise DelegateError(f"{texture} is not a texture of this context")
        gl.BindTexture(enums.TEXTURE_2D, texture)
        if gl.take_error():
            raise DelegateError(f"texture {texture} is not a GL_TEXTURE_2D")
        names = (enums.TEXTURE_HEIGHT, enums.TEXTURE_WIDTH, enums.TEXTURE_INTERNAL_FORMAT)
        return [gl.query(gl.GetTexLevelParameteriv, enums.TEXTURE_2D, 0, n) for n in names]

    height, width, internal = device.context.run(query)
    stored = float_format(_WITH_FOUR_CHANNELS.get(internal, internal))
    writable = stored and stored.internal_format != InternalFormat.RGBA8_SNORM
    if stored is None or not (is_input or writable) or not height * width:
        raise DelegateError(
            f"texture {texture} has the internal format {internal:#x}; use RGBA8, RGB8, R8, "
            "RGBA16F, R16F, RGBA32F or R32F (or RGBA8_SNORM for an input)"
        )
    return stored, (height, width)
