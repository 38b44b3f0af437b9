"""Reduction along one axis, and the splitting of any long sum into parts."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from tflite_gl.kernels.codegen.dispatch import Dispatch, Site
from tflite_gl.kernels.codegen.parameters import Divisor, Parameter
from tflite_gl.kernels.logical.expression import Expression, Read, evaluate, tensors_in, terms
from tflite_gl.kernels.logical.tensor import BOOL, Array, DType, Shape, Tensor, ceil_div
from tflite_gl.kernels.operation import Operation
from tflite_gl.kernels.target import MAX_STEPS

Combine = Literal["add", "multiply", "minimum", "maximum"]
_UFUNCS = {"add": np.add, "multiply": np.multiply, "minimum": np.fmin, "maximum": np.fmax}
# A fused prologue may loop too (a 64-bit division takes 64 turns), so its share is smaller.
_MAX_STEPS_OF_MEMBER = 256


def identity(combine: Combine, dtype: DType) -> Array:
    """The value that changes no total."""
    if combine in ("add", "multiply"):
        return np.asarray(combine == "multiply", dtype)
    if dtype == BOOL:
        return np.asarray(combine == "minimum")
    if dtype.kind == "f":
        return np.asarray(np.inf if combine == "minimum" else -np.inf, dtype)
    return np.asarray(np.iinfo(dtype).max if combine == "minimum" else np.iinfo(dtype).min, dtype)


def in_parts(
    site: Site,
    combine: Combine,
    steps: int,
    launch: Callable[[Site, int, dict[str, Parameter]], list[Dispatch]],
    steps_per_part: int = MAX_STEPS,
) -> list[Dispatch]:
    """Runs a looping kernel, side by side on parts of its loop if that is long.

    `launch` gets the site, the number of parts and the loop's parameters. The parts' totals go to
    a scratch tensor, one after another, and a reduction then joins them.
    """
    parts = ceil_div(steps, steps_per_part)
    loop: dict[str, Parameter] = {"steps": steps, "steps_per_part": ceil_div(steps, parts)}
    if parts == 1:
        return launch(site, 1, loop)
    result = site.result
    partial = site.scratch((parts, result.rows, result.channels), result.dtype)
    join = Reduce(Read(partial.output), partial.output.shape, 0, combine)
    return launch(partial, parts, loop) + join.lower(site)


@dataclass(frozen=True)
class Reduce(Operation):
    """Combines an expression's values along one axis, which stays with a size of 1."""

    expression: Expression
    shape: Shape
    axis: int
    combine: Combine

    @property
    def inputs(self) -> list[Tensor]:
        return tensors_in(self.expression)

    def result(self) -> Tensor:
        shape = (*self.shape[: self.axis], 1, *self.shape[self.axis + 1 :])
        return Tensor(shape, self.expression.dtype)

    def fold(self) -> Array | None:
        values = evaluate(self.expression, math.prod(self.shape))
        if values is None:
            return None
        ufunc = _UFUNCS[self.combine]
        with np.errstate(all="ignore"):
            return np.asarray(ufunc.reduce(values.reshape(self.shape), self.axis, values.dtype))

    def lower(self, site: Site) -> list[Dispatch]:
        source = Tensor(self.shape, self.expression.dtype)
        over_channels = self.axis == len(self.shape) - 1
        steps = source.slices if over_channels else self.shape[self.axis]
        texels, group = site.result.rows * site.result.slices, site.target.group_size
        worth_a_group = steps >= 2 * group and texels < site.target.tuning.busy_invocations
        team = group if worth_a_group else 1
        most_steps = team * _MAX_STEPS_OF_MEMBER

        def launch(site: Site, parts: int, loop: dict[str, Parameter]) -> list[Dispatch]:
            return site.launch(
                "reduce",
                invocations=parts * texels * team,
                work=32 * len(terms(self.expression)) * ceil_div(steps, parts * team),
                prologue=(self.expression, source),
                parameters={
                    **loop,
                    "outer_rows": Divisor(math.prod(self.shape[: self.axis])),
                    "inner_rows": Divisor(math.prod(self.shape[self.axis + 1 : -1])),
                    "identity": identity(self.combine, source.dtype),
                },
                combine=self.combine,
                over_channels=over_channels,
                team=team,
            )

        return in_parts(site, self.combine, steps, launch, most_steps)
