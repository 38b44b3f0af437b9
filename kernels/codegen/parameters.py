"""Encodes a dispatch's parameters, each as a plain uniform or as a constant in the source.

Sizes that are uniforms let layers of different shapes share a program. A shader refers to either
kind of parameter by its name in capitals.
"""

import struct
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tflite_gl.kernels.logical.tensor import Array, Tensor
from tflite_gl.kernels.storage import Storage

# OpenGL ES 3.1 guarantees 512 uniform components. Parameters beyond this limit become constants.
_MAX_UNIFORM_WORDS = 448
# Below this dividend, multiplying by a float reciprocal is exact enough on any GPU.
_SMALL_DIVIDEND = 2**21


class Divisor(NamedTuple):
    """An integer divisor that is passed to a shader, which divides by multiplying.

    GPUs have no integer divider. Small dividends use a float reciprocal. Large ones use Granlund
    and Montgomery's method, which needs a 64-bit product that mobile GPUs emulate.
    """

    value: int
    dividends_below: int = 2**31

    @property
    def shift(self) -> int:
        return (self.value - 1).bit_length()

    @property
    def multiplier(self) -> int:
        return int(2**32 * (2**self.shift - self.value) // self.value + 1)


Parameter = int | Divisor | tuple[int, ...] | Array
"""The value of a shader's uniform or constant.

A NumPy array stands for one tensor element, and is passed in the type that shaders compute in.
"""


class LateOffset(NamedTuple):
    """A uniform that still lacks a tensor's offset in a texture or buffer that others share."""

    word: int
    storage: Storage


class ScalarWeight(NamedTuple):
    """A uniform that holds one weight, which is filled in when the dispatch is recorded."""

    first_word: int
    tensor: Tensor

    def value_words(self) -> dict[int, int]:
        """Returns the scalar's value as 32-bit words, keyed by their indices in the uniforms."""
        return dict(enumerate(_as_int32(_encode(np.asarray(self.tensor.data))[1]), self.first_word))


def add_to_words(uniforms: bytes, addends: Mapping[int, int]) -> bytes:
    """Returns packed uniforms with numbers added to some of their 32-bit words."""
    words = memoryview(bytearray(uniforms)).cast("i")
    for place, addend in addends.items():
        words[place] += addend
    return words.tobytes()


def _as_int32(words: tuple[int, ...]) -> tuple[int, ...]:
    return tuple((int(word) + 2**31) % 2**32 - 2**31 for word in words)


def _encode(value: Parameter) -> tuple[str, tuple[int, ...]]:
    """Returns the GLSL that builds a value from 32-bit words, and those words as ints."""
    if isinstance(value, Divisor):
        if value.dividends_below > _SMALL_DIVIDEND:
            return "Divisor({}, uint({}), {})", (value.value, value.multiplier, value.shift)
        inverse = np.float32(1 / value.value).view(np.int32).item()
        return "SmallDivisor({}, intBitsToFloat({}))", (value.value, inverse)
    if isinstance(value, tuple):
        return f"ivec{len(value)}({', '.join(['{}'] * len(value))})", value
    if not isinstance(value, np.ndarray):
        return "{}", (value,)
    if value.dtype.kind == "f":
        return "intBitsToFloat({})", (value.astype(np.float32).view(np.int32).item(),)
    if value.dtype.kind == "c":
        return "intBitsToFloat(ivec2({}, {}))", tuple(value.reshape(1).view(np.int32).tolist())
    if value.dtype == np.int64:
        return "uvec2({}, {})", (value.item(), value.item() >> 32)
    return "uint({})" if value.dtype == np.uint32 else "{}", (value.item(),)


class Parameters:
    def __init__(self, *, all_constant: bool, one_kind_of_divisor: bool) -> None:
        self._all_constant, self._one_kind_of_divisor = all_constant, one_kind_of_divisor
        self._words: list[int] = []
        self.weights: list[ScalarWeight] = []
        self.offsets: list[LateOffset] = []
        self.definitions: list[tuple[str, str]] = []
        """Each parameter's name, with its GLSL in terms of the array `uniforms`."""

    def add(self, name: str, value: Parameter, *, constant: bool | None = None) -> str:
        """Adds a parameter, and returns its name in the shader."""
        if isinstance(value, Divisor) and self._one_kind_of_divisor:
            value = Divisor(value.value)
        form, words = _encode(value)
        start = len(self._words)
        if constant is None:
            constant = self._all_constant or start + len(words) > _MAX_UNIFORM_WORDS
        if constant and isinstance(value, Divisor):
            # The compiler finds the multiplier itself. Ours, as a constant, can crash LLVM 15.
            form, words = "KnownDivisor({})", (value.value,)
        words = _as_int32(words)
        if constant:
            texts = [str(word) if word >= 0 else f"int({word % 2**32}u)" for word in words]
        else:
            places = range(start, start + len(words))
            texts = [f"uniforms[{place // 4}].{'xyzw'[place % 4]}" for place in places]
            self._words += words
        self.definitions.append((name.upper(), form.format(*texts)))
        return name.upper()

    def add_scalar(self, name: str, tensor: Tensor) -> str:
        """Adds a one-element constant tensor as a parameter, and returns its name in the shader.

        If the value derives from the model's weights, the uniform is left zero and filled in later.
        """
        if not (tensor.constant and tensor.constant.has_weights):
            return self.add(name, np.asarray(tensor.data))
        self.weights.append(ScalarWeight(len(self._words), tensor))
        return self.add(name, np.zeros((), tensor.dtype), constant=False)

    def add_offset(self, name: str, storage: Storage) -> str:
        """Adds a uniform for a tensor's offset in a shared texture or buffer, and returns its name.

        It holds the tensor's offset within its owner. The owner's own offset is added later.
        """
        self.offsets.append(LateOffset(len(self._words), storage))
        return self.add(name, storage.first_slice, constant=False)

    def packed(self) -> bytes:
        """Returns the bytes of the uniforms, padded to whole ivec4s."""
        words = self._words + [0] * (-len(self._words) % 4)
        return struct.pack(f"={len(words)}i", *words)
