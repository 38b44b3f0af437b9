"""The caller's own textures as a model's inputs and outputs."""

import warnings
from typing import NamedTuple

from tflite_gl.compiler.texture_io import TextureSpec, arrangements
from tflite_gl.errors import DelegateError
from tflite_gl.gl import enums
from tflite_gl.gl.device import Device
from tflite_gl.kernels.formats import InternalFormat, PixelFormat, TextureFormat, float_format
from tflite_gl.kernels.logical.tensor import Shape


class TextureBinding(NamedTuple):
    tensor_name: str
    texture: int
    spec: TextureSpec


class TextureBindings:
    """Those of one interpreter."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self.by_index: dict[int, TextureBinding] = {}

    def describe(
        self, texture: int, shape: Shape, scale: float, offset: float, *, is_input: bool
    ) -> TextureSpec:
        """Looks at a texture, and raises unless it can stand for a tensor of this shape."""
        stored, size = self._inspect(texture, is_input=is_input)
        if len(arrangements(shape, size)) > 1:
            warnings.warn(
                f"shape {list(shape)} could have its channels first, but they are taken as last",
                RuntimeWarning,
                stacklevel=4,
            )
        return TextureSpec(is_input, stored, size, scale, offset)

    def look_again(self, index: int) -> None:
        """A caller who resizes a tensor may have resized its texture too."""
        name, texture, spec = self.by_index[index]
        stored, size = self._inspect(texture, is_input=spec.is_input)
        self.by_index[index] = TextureBinding(
            name, texture, spec._replace(format=stored, size=size)
        )

    def _inspect(self, texture: int, *, is_input: bool) -> tuple[TextureFormat, tuple[int, int]]:
        gl = self._device.gl

        def query() -> list[int]:
            if not gl.IsTexture(texture):
                raise DelegateError(f"{texture} is not a texture of this context")
            gl.BindTexture(enums.TEXTURE_2D, texture)
            if gl.take_error():
                raise DelegateError(f"texture {texture} is not a GL_TEXTURE_2D")
            names = (enums.TEXTURE_HEIGHT, enums.TEXTURE_WIDTH, enums.TEXTURE_INTERNAL_FORMAT)
            return [gl.query(gl.GetTexLevelParameteriv, enums.TEXTURE_2D, 0, n) for n in names]

        height, width, internal = self._device.context.run(query)
        stored = float_format(InternalFormat.RGBA8 if internal == PixelFormat.RGBA else internal)
        writable = stored and stored.internal_format != InternalFormat.RGBA8_SNORM
        if stored is None or not (is_input or writable):
            raise DelegateError(
                f"texture {texture} has the internal format {internal:#x}; use RGBA8, "
                "RGBA16F or RGBA32F (or RGBA8_SNORM for an input)"
            )
        return stored, (height, width)
