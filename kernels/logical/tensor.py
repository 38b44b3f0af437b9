"""A tensor: a shape and a type, whatever its storage."""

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
    """Whether a slice takes two texels, which hold its 32-bit words in the order of memory."""
    return dtype.itemsize == 8


def accumulator(dtype: DType) -> DType:
    """The type in which sums of this type are kept."""
    if dtype.itemsize >= 4:
        return dtype
    return FLOAT32 if dtype.kind == "f" else INT32


@dataclass(frozen=True, eq=False)
class Tensor:
    """Rows of channels, whatever its rank: the last axis is the channels, four to a slice."""

    shape: Shape
    dtype: DType
    constant: Constant | None = None
    """How to get the values, where they are known before any run."""

    @property
    def data(self) -> Array | None:
        """A constant's values. This evaluates its recipe, which for weights is much work."""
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
        """With its rows filled up to whole slices."""
        return self.rows * self.slices * 4 * self.dtype.itemsize


def same_texels(a: Tensor, b: Tensor) -> bool:
    """Whether reshaping one into the other keeps every texel whole, and in its order."""
    return a.size == b.size and (a.channels == b.channels or a.channels % 4 == b.channels % 4 == 0)
