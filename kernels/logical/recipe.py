"""A constant as a recipe, which is evaluated only when its values are needed."""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tflite_gl.kernels.logical.views import Array, View


class Constant(ABC):
    """A flat run of values. The shape is its tensor's."""

    @abstractmethod
    def values(self) -> Array: ...

    def copy_to(self, rows: Array) -> None:
        rows[:] = self.values().reshape(rows.shape)

    @property
    @abstractmethod
    def key(self) -> Hashable:
        """Equal only for equal values, within one interpreter."""

    @property
    @abstractmethod
    def magnitude(self) -> float:
        """No value is farther from zero."""

    @property
    def sources(self) -> tuple["Constant", ...]:
        return ()

    @cached_property
    def depth(self) -> int:
        """The longest chain of recipes that evaluating it follows."""
        return 1 + max((source.depth for source in self.sources), default=0)

    @property
    def is_from_model(self) -> bool:
        return any(source.is_from_model for source in self.sources)

    @property
    def narrow_bits(self) -> int | None:
        """For int8 values that fewer bits hold, how many."""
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
        # By its text, since -0.0 equals 0.0.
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
