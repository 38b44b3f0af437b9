"""The kinds of constant: the model's own bytes, and recipes that decode and join them.

Making a recipe reads nothing. Weights are evaluated once, as they are packed for the GPU.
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
    """Values that lie in memory: the model's own, a literal's, or an evaluated recipe's."""

    elements: Array
    """A flat array, in which narrow values share bytes, lowest bits first.

    The compiler reads it only through `values`, so that the cache learns what was read.
    """
    size: int
    bits: int | None = None
    in_model: bool = False
    """Whether the interpreter keeps this memory in place, so that its address identifies it."""
    is_weights: bool = False
    """Whether these are a model's weights, or derived from them. The cache never holds those."""
    recipe: Constant | None = None
    """How values that were derived from weights can be computed again."""

    @classmethod
    def evaluated(cls, recipe: Constant, size: int) -> "Stored":
        """Computes a recipe's values now."""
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
        """Returns `size` consecutive values. The first of them must start an element."""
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
    """Counts the texels of weights [..., depth, outputs]. Constants are packed along the depth."""
    if weights.constant is None:
        return weights.texels
    depth, bits = weights.shape[-2], weights.constant.narrow_bits or 8 * weights.dtype.itemsize
    words = ceil_div(ceil_div(depth, 4) * 4 * bits, 32)
    return weights.rows // depth * words * weights.slices


def literal(values: Array) -> Tensor:
    """Makes a constant tensor of some values, which must not derive from a model's weights."""
    return Tensor(values.shape, values.dtype, Stored(values.ravel(), values.size))
