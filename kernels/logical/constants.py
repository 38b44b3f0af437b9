"""Defines the kinds of constant: values in memory, and lazy recipes that decode or join them.

Creating a recipe reads no data. Weights are evaluated once, as they are packed for the GPU.
"""

import contextlib
import hashlib
from collections.abc import Hashable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tflite_gl.kernels.logical.recipe import Constant, Viewed
from tflite_gl.kernels.logical.tensor import FLOAT32, UINT8, Array, DType, Tensor, ceil_div
from tflite_gl.kernels.logical.views import View, strided

_READ_ADDRESSES = ContextVar[set[int] | None]("read_addresses", default=None)


@contextlib.contextmanager
def recording_reads() -> Iterator[set[int]]:
    """Collects the address of each stored constant whose values are read inside the block.

    An enclosing block collects them too.
    """
    token = _READ_ADDRESSES.set(addresses := set[int]())
    try:
        yield addresses
    finally:
        _READ_ADDRESSES.reset(token)
        if (enclosing := _READ_ADDRESSES.get()) is not None:
            enclosing |= addresses


@dataclass(frozen=True, eq=False)
class Stored(Constant):
    """A constant whose values are in memory: model data, a literal, or an evaluated recipe."""

    elements: Array
    """The data as a flat array. Values of fewer than 8 bits share bytes, lowest bits first.

    The compiler reads the data only through `values`, so that the schedule cache can record which
    constants were read.
    """
    size: int
    bits: int | None = None
    in_model: bool = False
    """Whether the data is model memory that the interpreter never moves.

    If so, its address is enough to identify it.
    """
    is_weights: bool = False
    """Whether the values are, or derive from, a model's weights, which are never cached."""
    recipe: Constant | None = None
    """The recipe that recomputes these values, if they were derived from weights."""

    @classmethod
    def evaluated(cls, recipe: Constant, size: int) -> "Stored":
        """Evaluates a recipe now, and returns its values as a constant in memory."""
        kept = recipe if recipe.has_weights else None
        return cls(recipe.values(), size, is_weights=kept is not None, recipe=kept)

    def values(self) -> Array:
        if (addresses := _READ_ADDRESSES.get()) is not None:
            addresses.add(self.address)
        if self.bits is None:
            return self.elements
        lowest_first = np.arange(8 - self.bits, -1, -self.bits, dtype=np.uint8)
        fields = (self.elements[:, None] << lowest_first).view(np.int8).reshape(-1)
        fields >>= 8 - self.bits
        return fields[: self.size]

    @cached_property
    def address(self) -> int:
        return self.elements.ctypes.data

    @cached_property
    def key(self) -> Hashable:
        content = self.address if self.in_model else hashlib.sha256(self.values().data).digest()
        return content, self.size, self.bits, self.elements.dtype

    @property
    def magnitude(self) -> float:
        # This is not cached, since each compilation has to record that it read the values.
        if self.bits is not None:
            return float(2 ** (self.bits - 1))
        if self.elements.dtype.kind in "iu" and self.in_model and self.size > 1:
            return largest_of(self.elements.dtype)
        values = self.values()
        numbers = np.abs(values) if values.dtype.kind == "c" else values
        low, high = float(numbers.min(initial=0)), float(numbers.max(initial=0))
        return max(-low, high) if low <= high else np.inf  # a NaN fails the comparison

    @cached_property
    def has_weights(self) -> bool:
        return self.is_weights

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
        """Returns a constant of the `size` consecutive values from index `first`, without copying.

        For values of fewer than 8 bits, `first` must fall on a byte boundary.
        """
        elements = self.elements[first // self._per_element :][: ceil_div(size, self._per_element)]
        recipe = self.recipe and Viewed(self, strided([size], [1], first), 0)
        return replace(self, elements=elements, size=size, recipe=recipe)

    @property
    def _per_element(self) -> int:
        return 8 // self.bits if self.bits else 1


@dataclass(frozen=True, eq=False)
class Decoded(Constant):
    """float32 values that are stored in a smaller type, and optionally multiplied by scales."""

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
    """Returns the largest absolute value that a type can hold."""
    if dtype.kind in "fc":
        return np.inf
    limits = np.iinfo(UINT8 if dtype.kind == "b" else dtype)
    return float(max(limits.max, -limits.min))


def packed_texels(weights: Tensor) -> int:
    """Returns the number of texels that weights [..., depth, outputs] take on the GPU.

    Constant weights are packed into 32-bit words along the depth.
    """
    if weights.constant is None:
        return weights.texels
    depth, bits = weights.shape[-2], weights.constant.narrow_bits or 8 * weights.dtype.itemsize
    words = ceil_div(ceil_div(depth, 4) * 4 * bits, 32)
    return weights.rows // depth * words * weights.slices


def literal(values: Array) -> Tensor:
    """Returns a constant tensor that holds `values`, which must not derive from model weights."""
    return Tensor(values.shape, values.dtype, Stored(values.ravel(), values.size))
