"""Holds 8-bit weights minus their zero point, and keeps the stored bytes for a packed GEMM."""

from collections.abc import Hashable
from dataclasses import dataclass, replace

import numpy as np

from tflite_gl.kernels.logical.recipe import Constant
from tflite_gl.kernels.logical.tensor import INT16, Array, DType
from tflite_gl.kernels.logical.views import View


@dataclass(frozen=True, eq=False)
class Centred(Constant):
    """A constant whose int16 values are stored 8-bit values minus their zero point."""

    stored: Constant
    dtype: DType
    """The type of the stored bytes."""
    zero_point: int

    def values(self) -> Array:
        return self.stored.values().astype(INT16) - np.int16(self.zero_point)

    @property
    def key(self) -> Hashable:
        return "centred", self.stored.key, self.zero_point

    @property
    def magnitude(self) -> float:
        limits = np.iinfo(self.dtype)
        return float(max(limits.max - self.zero_point, self.zero_point - limits.min))

    @property
    def sources(self) -> tuple[Constant, ...]:
        return (self.stored,)

    def viewed(self, view: View, fill: float = 0) -> Constant:
        if view.padded and fill:
            return super().viewed(view, fill)
        return replace(self, stored=self.stored.viewed(view, self.zero_point * view.padded))
