"""Lazy constants (`Recipe`): the model's own bytes, views of them, and an encoding.

Making a recipe reads nothing. Weights are evaluated once, as they are packed for the GPU.
"""

import hashlib
from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tflite_gl.kernels.logical.recipe import Constant
from tflite_gl.kernels.logical.tensor import FLOAT32, UINT8, Array, DType, Tensor, ceil_div
from tflite_gl.kernels.logical.views import View


@dataclass(frozen=True, eq=False)
class Stored(Constant):
    """Values as they lie in memory: the model's, or a literal's."""

    elements: Array
    """Flat. Narrow values share bytes, lowest bits first."""
    size: int
    bits: int | None = None
    in_model: bool = False
    """Whether the interpreter keeps this memory in place, so that its address names it."""

    def values(self) -> Array:
        if self.bits is None:
            return self.elements
        lowest_first = np.arange(8 - self.bits, -1, -self.bits, dtype=np.uint8)
        fields = (self.elements[:, None] << lowest_first).view(np.int8).reshape(-1)
        fields >>= 8 - self.bits
        return fields[: self.size]

    @cached_property
    def key(self) -> Hashable:
        elements = self.elements
        content = elements.ctypes.data if self.in_model else hashlib.sha256(elements.data).digest()
        return content, self.size, self.bits, elements.dtype

    @cached_property
    def magnitude(self) -> float:
        if self.bits is not None:
            return float(2 ** (self.bits - 1))
        if self.elements.dtype.kind in "iu" and self.in_model and self.size > 1:
            return largest_of(self.elements.dtype)
        numbers = np.abs(self.elements) if self.elements.dtype.kind == "c" else self.elements
        ends = np.array([numbers.min(initial=0), numbers.max(initial=0)], float)
        return float(np.nan_to_num(np.abs(ends).max(), nan=np.inf, posinf=np.inf))

    @property
    def is_from_model(self) -> bool:
        return self.in_model

    @property
    def narrow_bits(self) -> int | None:
        return self.bits

    def viewed(self, view: View, fill: float = 0) -> Constant:
        if view.offset % self._per_element or view.padded or not view.is_run:
            return super().viewed(view, fill)
        return self if view.size == self.size else self.run(view.offset, view.size)

    def run(self, first: int, size: int) -> "Stored":
        """Some neighbouring values, of which the first starts an element."""
        elements = self.elements[first // self._per_element :][: ceil_div(size, self._per_element)]
        return replace(self, elements=elements, size=size)

    @property
    def _per_element(self) -> int:
        return 8 // self.bits if self.bits else 1


@dataclass(frozen=True, eq=False)
class Decoded(Constant):
    """float32 values that are stored in a smaller type, each times its own scale if it has one."""

    stored: Constant
    stored_dtype: DType
    scales: Constant | None = None

    def values(self) -> Array:
        values = self.stored.values().astype(FLOAT32)
        if self.scales is not None:
            with np.errstate(all="ignore"):
                values *= self.scales.values()
        return values

    @property
    def key(self) -> Hashable:
        return "decoded", *(source.key for source in self.sources)

    @property
    def magnitude(self) -> float:
        return self.stored.magnitude * (self.scales.magnitude if self.scales else 1)

    @property
    def sources(self) -> tuple[Constant, ...]:
        return (self.stored, self.scales) if self.scales else (self.stored,)

    def viewed(self, view: View, fill: float = 0) -> Constant:
        if view.padded and np.float32(fill).view(np.uint32):
            return super().viewed(view, fill)
        scales = self.scales and self.scales.viewed(view)
        return Decoded(self.stored.viewed(view), self.stored_dtype, scales)


@dataclass(frozen=True, eq=False)
class Joined(Constant):
    """The values of several constants, one after another."""

    pieces: tuple[Constant, ...]
    size: int

    def values(self) -> Array:
        return np.concatenate([piece.values() for piece in self.pieces])

    @cached_property
    def key(self) -> Hashable:
        return "joined", *(piece.key for piece in self.pieces)

    @property
    def magnitude(self) -> float:
        return max(piece.magnitude for piece in self.pieces)

    @property
    def sources(self) -> tuple[Constant, ...]:
        return self.pieces

    @property
    def narrow_bits(self) -> int | None:
        bits = {piece.narrow_bits for piece in self.pieces}
        return bits.pop() if len(bits) == 1 else None

    def viewed(self, view: View, fill: float = 0) -> Constant:
        return self if view.is_identity(self.size) else super().viewed(view, fill)


def largest_of(dtype: DType) -> float:
    """How far from zero a type's values can be."""
    if dtype.kind in "fc":
        return np.inf
    limits = np.iinfo(UINT8 if dtype.kind == "b" else dtype)
    return float(max(limits.max, -limits.min))


def packed_texels(weights: Tensor) -> int:
    """What weights [..., depth, outputs] take, where constant ones fill words along the depth."""
    if weights.constant is None:
        return weights.texels
    depth, bits = weights.shape[-2], weights.constant.narrow_bits or 8 * weights.dtype.itemsize
    words = ceil_div(ceil_div(depth, 4) * 4 * bits, 32)
    return weights.rows // depth * words * weights.slices


def literal(values: Array) -> Tensor:
    """A constant tensor of values that are at hand."""
    return Tensor(values.shape, values.dtype, Stored(values.ravel(), values.size))
