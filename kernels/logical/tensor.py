"""A tensor's shape and type, apart from how it is stored."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tflite_gl.kernels.logical.recipe import Constant
from tflite_gl.kernels.logical.views import Array as Array

DType = np.dtype[Any]
Shape = tuple[int, ...]

BOOL, INT8, UINT8 = np.dtype("bool"), np.dtype("int8"), np.dtype("uint8")
INT16, UINT16 = np.dtype("int16"), np.dtype("uint16")
INT32, UINT32, INT64 = np.dtype("int32"), np.dtype("uint32"), np.dtype("int64")
FLOAT16, FLOAT32, COMPLEX64 = np.dtype("float16"), np.dtype("float32"), np.dtype("complex64")


def ceil_div(number: int, divisor: int) -> int:
    return -(-number // divisor)


def is_wide(dtype: DType) -> bool:
    """Whether a type is 64 bits wide, so that a slice of four elements takes two texels.

    The two texels hold the slice's 32-bit words in memory order.
    """
    return dtype.itemsize == 8


def accumulator(dtype: DType) -> DType:
    """Returns the accumulator type for summing values of `dtype`, which has at least 32 bits."""
    if dtype.itemsize >= 4:
        return dtype
    return FLOAT32 if dtype.kind == "f" else INT32


@dataclass(frozen=True, eq=False)
class Tensor:
    """A tensor of any rank, seen as rows of channels.

    The last axis is the channels, and four channels make a slice. Tensors compare by identity.
    """

    shape: Shape
    dtype: DType
    constant: Constant | None = None
    """The tensor's lazily evaluated values if it is a constant, and otherwise None."""

    @property
    def data(self) -> Array | None:
        """The values of a constant, or None.

        This evaluates the recipe, which is slow for weights.
        """
        return None if self.constant is None else self.constant.values().reshape(self.shape)

    @cached_property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def channels(self) -> int:
        return self.shape[-1] if self.shape else 1

    @property
    def rows(self) -> int:
        return math.prod(self.shape[:-1])

    @property
    def slices(self) -> int:
        return ceil_div(self.channels, 4)

    @cached_property
    def texels(self) -> int:
        return self.rows * self.slices * (2 if is_wide(self.dtype) else 1)

    @property
    def padded_bytes(self) -> int:
        """The size in bytes, with each row padded to whole slices."""
        return self.rows * self.slices * 4 * self.dtype.itemsize


def same_texels(a: Tensor, b: Tensor) -> bool:
    """Whether two tensors have the same texel layout, so a reshape between them moves no data."""
    return a.size == b.size and (a.channels == b.channels or a.channels % 4 == b.channels % 4 == 0)
