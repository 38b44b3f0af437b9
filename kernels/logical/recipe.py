"""Defines constants as lazy recipes, which are evaluated only when their values are needed."""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tflite_gl.kernels.logical.views import Array, View


class Constant(ABC):
    """A flat sequence of constant values. The tensor that holds it gives it a shape."""

    @abstractmethod
    def values(self) -> Array: ...

    def copy_to(self, rows: Array) -> None:
        rows[:] = self.values().reshape(rows.shape)

    @property
    @abstractmethod
    def key(self) -> Hashable:
        """A hashable key for the values. Within one interpreter, equal keys mean equal values."""

    @property
    @abstractmethod
    def magnitude(self) -> float:
        """An upper bound on the absolute values of the constant's elements."""

    @property
    def sources(self) -> tuple["Constant", ...]:
        return ()

    @cached_property
    def depth(self) -> int:
        """The height of this constant's tree of `sources`, which is 1 if it has none."""
        return 1 + max((source.depth for source in self.sources), default=0)

    @cached_property
    def has_weights(self) -> bool:
        """Whether the constant's values derive from a model's weights."""
        return any(source.has_weights for source in self.sources)

    @property
    def is_from_model(self) -> bool:
        return any(source.is_from_model for source in self.sources)

    @property
    def narrow_bits(self) -> int | None:
        """The bit width of int8 values that the model stores in fewer than 8 bits, or else None."""
        return None

    def viewed(self, view: View, fill: float = 0) -> "Constant":
        return Viewed(self, view.simplified(), fill)


@dataclass(frozen=True, eq=False)
class Viewed(Constant):
    source: Constant
    view: View
    fill: float

    def values(self) -> Array:
        return self.view.apply(self.source.values(), self.fill)

    @property
    def key(self) -> Hashable:
        # The fill is compared as text, since -0.0 equals 0.0.
        return self.source.key, self.view, repr(self.fill)

    @property
    def magnitude(self) -> float:
        return np.inf if np.isnan(self.fill) else max(self.source.magnitude, abs(self.fill))

    @property
    def sources(self) -> tuple[Constant, ...]:
        return (self.source,)

    @property
    def narrow_bits(self) -> int | None:
        return None if self.fill else self.source.narrow_bits

    def viewed(self, view: View, fill: float = 0) -> Constant:
        joined = view.then(self.view)
        return super().viewed(view, fill) if joined is None else self.source.viewed(joined)
