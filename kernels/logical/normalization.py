"""Normalizations: elementwise ops that depend on statistics of their own input."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from tflite_gl.kernels.logical.expression import Expression, Result, trip_count
from tflite_gl.kernels.logical.operations import Combine, Operation
from tflite_gl.kernels.logical.tensor import Shape, Tensor, ceil_div


class RowStatistic(NamedTuple):
    """One number for each row, made by reducing `terms` along the row and applying `finish`."""

    name: Result
    """The placeholder term that stands for this statistic in later expressions."""
    combine: Combine | None
    terms: Expression | None
    """The per-element expression to reduce, or None if the statistic derives from earlier ones."""
    finish: Expression
    """An expression over the rows, which is applied to the reduction's result."""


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
        """The number of statistics that need a reduction, and do not just derive from others."""
        return sum(each.combine is not None for each in self.statistics)

    @property
    def steps_in_slice(self) -> int:
        """The total trip count of the loops that an invocation runs for one slice."""
        along = [*(each.terms for each in self.statistics if each.terms), self.expression]
        return sum(1 + trip_count(part) for part in along)

    @property
    def steps_in_row(self) -> int:
        return self.result().slices * self.steps_in_slice

    def result(self) -> Tensor:
        return Tensor(self.shape, self.expression.dtype)


@dataclass(frozen=True)
class GroupNormalization(Normalization):
    """Normalizes [images, pixels, channels], with statistics for groups of adjacent channels.

    Each statistic is a float. It is either a plain sum over one group of one image, or follows from
    earlier statistics and constants.
    """

    group_channels: int

    @property
    def bundle_slices(self) -> int:
        """The size of a bundle: the fewest 4-channel slices that hold a whole number of groups.

        A bundle holds one, two or four groups.
        """
        return math.lcm(self.group_channels, 4) // 4

    def steps_per_thread(self, threads: int) -> int:
        """Returns one thread's total trip count when `threads` threads share an image's pixels.

        Each thread covers `bundle_slices` slices of each of its pixels.
        """
        return self.bundle_slices * ceil_div(self.shape[1], threads) * self.steps_in_slice
