"""A dispatch's numbers, as one std140 uniform block.

Sizes are uniforms and not part of the source, so that layers of different shapes share a program.
"""

import struct
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tflite_gl.kernels.logical.tensor import Array
from tflite_gl.kernels.logical.views import Axis


class Divisor(NamedTuple):
    """A number that the shader divides by. The method is Granlund and Montgomery's."""

    value: int

    def pack(self) -> bytes:
        shift = (self.value - 1).bit_length()
        multiplier = 2**32 * (2**shift - self.value) // self.value + 1
        return struct.pack("=iIi4x", self.value, multiplier, shift)


Parameter = int | float | Divisor | Axis | tuple[int, ...] | Array
"""An array is one tensor element, in the type that its tensor computes in."""


def _encode(value: Parameter) -> tuple[str, int, bytes]:
    """The GLSL type, the alignment and the bytes."""
    if isinstance(value, Divisor):
        return "Divisor", 16, value.pack()
    if isinstance(value, Axis):
        return "Axis", 16, Divisor(value.size).pack() + struct.pack("=3i4x", *value[1:])
    if isinstance(value, tuple):
        alignment = 8 if len(value) == 2 else 16
        return f"ivec{len(value)}", alignment, struct.pack(f"={len(value)}i", *value)
    if isinstance(value, np.ndarray):
        if value.dtype == np.int64:
            return "uvec2", 8, value.tobytes()
        if value.dtype == np.uint32:
            return "uint", 4, value.tobytes()
        value = value.item()
    if isinstance(value, float):
        return "float", 4, struct.pack("=f", value)
    return "int", 4, struct.pack("=i", value)


def pack(parameters: Mapping[str, Parameter]) -> tuple[tuple[tuple[str, str], ...], bytes]:
    """The block's declarations, as (type, name), and its contents."""
    declarations, block = [], bytearray()
    for name, value in parameters.items():
        glsl_type, alignment, contents = _encode(value)
        declarations.append((glsl_type, name))
        block += bytes(-len(block) % alignment) + contents
    return tuple(declarations), bytes(block + bytes(-len(block) % 16))
