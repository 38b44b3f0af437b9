"""A tensor as the kernels see it."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tflite_gl.kernels.formats import TextureFormat

Array = NDArray[Any]
DType = np.dtype[Any]
Shape = tuple[int, ...]

BOOL, INT8, UINT8 = np.dtype("bool"), np.dtype("int8"), np.dtype("uint8")
INT16, UINT16 = np.dtype("int16"), np.dtype("uint16")
INT32, UINT32, INT64 = np.dtype("int32"), np.dtype("uint32"), np.dtype("int64")
FLOAT16, FLOAT32 = np.dtype("float16"), np.dtype("float32")


def ceil_div(number: int, divisor: int) -> int:
    return -(-number // divisor)


@dataclass(eq=False)
class Tensor:
    """Rows of channels, whatever its rank: the last axis is the channels, four to a slice."""

    shape: Shape
    dtype: DType
    data: Array | None = None
    """The values, where they are known before any run."""
    half: bool = False
    """Whether these float32 values are stored in 16 bits."""
    picture: TextureFormat | None = None
    """For [1, height, width, 4] in a caller's own texture, which has that size: its format."""

    @property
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


def constant(values: Array) -> Tensor:
    return Tensor(values.shape, values.dtype, values)
