"""Normalizations: elementwise ops that depend on statistics of their own input."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from tflite_gl.kernels.logical.expression import Expression, Result, trip_count
from tflite_gl.kernels.logical.operations import Combine, Operation
from tflite_gl.kernels.logical.tensor import Shape, Tensor, ceil_div


class RowStatistic(NamedTuple):
    """One number for each row: a combination of terms along the row, then finished."""

    name: Result
    """What later expressions call it."""
    combine: Combine | None
    terms: Expression | None
    """Over the elements. None for a number that follows from earlier ones alone."""
    finish: Expression
    """Over the rows."""


@dataclass(frozen=True)
class Normalization(Operation):
    """An elementwise op that depends on statistics of each row, as softmax and layer norm do."""

    statistics: tuple[RowStatistic, ...]
    expression: Expression
    shape: Shape

    @property
    def expressions(self) -> list[Expression]:
        parts = (part for each in self.statistics for part in (each.terms, each.finish))
        return [*(part for part in parts if part is not None), self.expression]

    @property
    def totals(self) -> int:
        """The statistics that go over the elements."""
        return sum(each.combine is not None for each in self.statistics)

    @property
    def steps_in_slice(self) -> int:
        """The trip count of all loops, for each slice that an invocation goes over."""
        along = [*(each.terms for each in self.statistics if each.terms), self.expression]
        return sum(1 + trip_count(part) for part in along)

    @property
    def steps_in_row(self) -> int:
        return self.result().slices * self.steps_in_slice

    def result(self) -> Tensor:
        return Tensor(self.shape, self.expression.dtype)


@dataclass(frozen=True)
class GroupNormalization(Normalization):
    """Over [images, pixels, channels], with float statistics for groups of neighbouring channels.

    Each is a plain sum over one image's pixels, or else follows from earlier ones and from numbers.
    """

    group_channels: int

    @property
    def bundle_slices(self) -> int:
        """The fewest slices that hold whole groups. Those are one, two or four."""
        return math.lcm(self.group_channels, 4) // 4

    def steps_per_thread(self, threads: int) -> int:
        """The trip count of all loops, where a work group shares the pixels of one bundle."""
        return self.bundle_slices * ceil_div(self.shape[1], threads) * self.steps_in_slice
