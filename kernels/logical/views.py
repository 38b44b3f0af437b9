"""Strided views, the index maps behind transposes, slices, pads, tiles and broadcasts."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
F = TypeVar("F", bound=Callable[..., Any])


def memoized(function: F) -> F:
    """Caches a pure function of shapes, so that a model's identical layers compute it once.

    A NumPy integer equals a Python one as a key, so the result must hold only Python integers.
    """
    return cast(F, functools.lru_cache(maxsize=2**12)(function))


class Axis(NamedTuple):
    """One axis of a view. Coordinates outside [low, high) are padding."""

    size: int
    stride: int
    low: int
    high: int

    @property
    def padded(self) -> bool:
        return self.low > 0 or self.high < self.size


class View(NamedTuple):
    """A strided map from a flat output index to a flat source index.

    The index is split into a coordinate for each axis. The source index is `offset` plus the sum of
    each coordinate times its axis's stride.
    """

    axes: tuple[Axis, ...]
    offset: int = 0

    @property
    def padded(self) -> bool:
        return any(axis.padded for axis in self.axes)

    @property
    def size(self) -> int:
        return math.prod(axis.size for axis in self.axes)

    @memoized
    def simplified(self) -> "View":
        """Returns the same map with as few axes as possible."""
        axes: list[Axis] = []
        for axis in self.axes:
            if axis.size == 1 and not axis.padded:
                continue
            if axes and not axis.padded and axes[-1].stride == axis.stride * axis.size:
                outer, n = axes.pop(), axis.size
                axes.append(Axis(outer.size * n, axis.stride, outer.low * n, outer.high * n))
            else:
                axes.append(axis)
        return _of_python_ints(axes, self.offset)

    @memoized
    def is_identity(self, source_size: int) -> bool:
        """Whether the view selects all of a source's elements, in their order."""
        return self.simplified() == strided([source_size], [1]).simplified()

    @memoized
    def in_units(self, unit: int) -> "View | None":
        """Returns this view with indices that count blocks of `unit` consecutive elements.

        Returns None if the view does not keep such blocks intact.
        """
        view = self.simplified()
        if unit == 1:
            return view
        if not view.axes or view.axes[-1].stride != 1:
            return None
        *outer, last = view.axes
        numbers = (view.offset, last.size, last.low, last.high, *(axis.stride for axis in outer))
        if any(number % unit for number in numbers):
            return None
        axes = [axis._replace(stride=axis.stride // unit) for axis in outer]
        axes.append(Axis(last.size // unit, 1, last.low // unit, last.high // unit))
        return View(tuple(axes), view.offset // unit).simplified()

    @memoized
    def then(self, inner: "View") -> "View | None":
        """Returns one view that maps an index through this view and then through `inner`.

        Returns None if the two cannot be merged into a single view.
        """
        if self.padded or inner.padded or self.offset < 0:
            return None
        digits = inner.simplified().axes
        places = strides_of([digit.size for digit in digits])
        reached = [self.offset // place % d.size for place, d in zip(places, digits, strict=True)]
        offset = inner.offset + sum(n * d.stride for n, d in zip(reached, digits, strict=True))
        axes: list[Axis] = []
        # Each axis is cut into pieces that move only one of the inner view's coordinates.
        for size, stride, _, _ in reversed(self.simplified().axes):
            if stride == 0:
                axes.append(Axis(size, 0, 0, size))
            while stride and size > 1:
                at = next((i for i, place in enumerate(places) if place <= stride), None)
                if at is None or stride % places[at]:
                    return None
                step, digit = stride // places[at], digits[at]
                count = size if (size - 1) * step < digit.size else digit.size // step
                if count < 2 or size % count:
                    return None
                axes.append(Axis(count, step * digit.stride, 0, count))
                reached[at] += (count - 1) * step
                size, stride = size // count, stride * count
        if any(n >= digit.size for n, digit in zip(reached, digits, strict=True)):
            return None  # a coordinate would carry into the next
        return View(tuple(reversed(axes)), offset).simplified()

    @property
    @memoized
    def is_run(self) -> bool:
        """Whether the view selects consecutive elements, starting at its offset."""
        return self.simplified().axes == strided([self.size], [1]).simplified().axes

    def indices(self) -> Array:
        """Returns the source index of each element. The view must have no padding."""
        found = np.array(self.offset, np.int64)
        for axis in self.axes:
            found = found[..., None] + np.arange(axis.size, dtype=np.int64) * axis.stride
        return found.reshape(-1)

    def apply(self, flat: Array, fill: float) -> Array:
        """Returns the elements that the view selects from a flat array, as a flat array."""
        axes, offset = self.simplified()
        inside = [max(axis.high - axis.low, 0) for axis in axes]
        shape = [axis.size for axis in axes]
        if 0 in inside:
            return np.full(self.size, fill, flat.dtype)
        start = offset + sum(axis.low * axis.stride for axis in axes)
        strides = [axis.stride * flat.itemsize for axis in axes]
        # Unlike as_strided, this constructor checks that the view stays inside the buffer.
        buffer = np.ascontiguousarray(flat)
        shown: Array = np.ndarray(inside, flat.dtype, buffer, start * flat.itemsize, strides)
        if not self.padded:
            return shown.reshape(-1)
        result = np.full(shape, fill, flat.dtype)
        result[tuple(slice(axis.low, axis.high) for axis in axes)] = shown
        return result.reshape(-1)


@memoized
def has_padding(views: tuple[View, ...]) -> bool:
    return any(view.padded for view in views)


def strided(sizes: Sequence[int], strides: Sequence[int], offset: int = 0) -> View:
    """Returns the view with the given sizes, strides and offset, and no padding."""
    return _strided(tuple(sizes), tuple(strides), offset)


@memoized
def _strided(sizes: tuple[int, ...], strides: tuple[int, ...], offset: int) -> View:
    axes = [Axis(size, stride, 0, size) for size, stride in zip(sizes, strides, strict=True)]
    return _of_python_ints(axes, offset)


def _of_python_ints(axes: Sequence[Axis], offset: int) -> View:
    return View(tuple(Axis(*map(int, axis)) for axis in axes), int(offset))


def strides_of(shape: Sequence[int]) -> list[int]:
    """Returns the strides of a row-major shape, in elements."""
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def permuted(shape: Sequence[int], order: Sequence[int]) -> View:
    """Returns the view that transposes a shape's axes into the given order."""
    strides = strides_of(shape)
    return strided([shape[axis] for axis in order], [strides[axis] for axis in order])


def bordered(shape: Sequence[int], amounts: Sequence[Sequence[int]]) -> View:
    """Returns the view that pads each axis by (before, after). A negative amount crops."""
    axes, offset = [], 0
    for size, stride, (before, after) in zip(shape, strides_of(shape), amounts, strict=True):
        total = before + size + after
        axes.append(Axis(total, stride, max(before, 0), min(before + size, total)))
        offset -= before * stride
    return View(tuple(axes), offset)
