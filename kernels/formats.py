"""Maps each data type to its texture format."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from numpy.typing import DTypeLike


class PixelFormat(IntEnum):
    RGBA = 0x1908
    RGBA_INTEGER = 0x8D99


class InternalFormat(IntEnum):
    RGBA8 = 0x8058
    RGBA8_SNORM = 0x8F97
    RGBA8UI = 0x8D7C
    RGBA8I = 0x8D8E
    RGBA16UI = 0x8D76
    RGBA16I = 0x8D88
    RGBA32UI = 0x8D70
    RGBA32I = 0x8D82
    RGBA16F = 0x881A
    RGBA32F = 0x8814


class PixelType(IntEnum):
    BYTE = 0x1400
    UNSIGNED_BYTE = 0x1401
    SHORT = 0x1402
    UNSIGNED_SHORT = 0x1403
    INT = 0x1404
    UNSIGNED_INT = 0x1405
    FLOAT = 0x1406
    HALF_FLOAT = 0x140B


@dataclass(frozen=True)
class TextureFormat:
    """A GL texture's pixel format, internal format and pixel type, and its bytes per texel."""

    format: PixelFormat
    internal_format: InternalFormat
    pixel_type: PixelType
    texel_bytes: int

    @property
    def image_qualifier(self) -> str:
        return self.internal_format.name.lower()

    @property
    def glsl_prefix(self) -> str:
        """The prefix of `image2D`, `sampler2D` and `vec4` in GLSL for this format."""
        if self.format is PixelFormat.RGBA:
            return ""
        return "u" if self.internal_format.name.endswith("UI") else "i"


_INTEGER, _FLOAT = PixelFormat.RGBA_INTEGER, PixelFormat.RGBA
_PLAIN = {
    "uint8": TextureFormat(_INTEGER, InternalFormat.RGBA8UI, PixelType.UNSIGNED_BYTE, 4),
    "int8": TextureFormat(_INTEGER, InternalFormat.RGBA8I, PixelType.BYTE, 4),
    "bool": TextureFormat(_INTEGER, InternalFormat.RGBA8UI, PixelType.UNSIGNED_BYTE, 4),
    "uint16": TextureFormat(_INTEGER, InternalFormat.RGBA16UI, PixelType.UNSIGNED_SHORT, 8),
    "int16": TextureFormat(_INTEGER, InternalFormat.RGBA16I, PixelType.SHORT, 8),
    "uint32": TextureFormat(_INTEGER, InternalFormat.RGBA32UI, PixelType.UNSIGNED_INT, 16),
    "int32": TextureFormat(_INTEGER, InternalFormat.RGBA32I, PixelType.INT, 16),
    "float16": TextureFormat(_FLOAT, InternalFormat.RGBA16F, PixelType.HALF_FLOAT, 8),
    "float32": TextureFormat(_FLOAT, InternalFormat.RGBA32F, PixelType.FLOAT, 16),
}
_NORMALIZED = {
    "uint8": TextureFormat(_FLOAT, InternalFormat.RGBA8, PixelType.UNSIGNED_BYTE, 4),
    "int8": TextureFormat(_FLOAT, InternalFormat.RGBA8_SNORM, PixelType.BYTE, 4),
}


def texture_format(dtype: DTypeLike, *, normalized: bool = False) -> TextureFormat:
    """Returns the texture format that stores a data type.

    With `normalized`, shaders read 8-bit values as floats in [0, 1], or in [-1, 1] if signed.
    """
    name = np.dtype(dtype).name
    table = _NORMALIZED if normalized else _PLAIN
    if name not in table:
        raise ValueError(f"{name} has no {'normalized ' * normalized}texture format")
    return table[name]


def float_format(internal_format: int) -> TextureFormat | None:
    """Returns the `TextureFormat` for a GL internal format that shaders read as floats.

    Returns None for an integer format or an unknown one.
    """
    for known in (*_PLAIN.values(), *_NORMALIZED.values()):
        if known.internal_format == internal_format and known.format is _FLOAT:
            return known
    return None
