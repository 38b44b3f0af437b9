"""Softmax, and every other map that needs statistics of its row, in one dispatch."""

import math
from typing import NamedTuple

from tflite_gl.kernels.codegen.dispatch import Destination, Dispatch, Launch
from tflite_gl.kernels.codegen.teams import SHARED_BYTES_OF_MEMBER, team_size
from tflite_gl.kernels.codegen.types import glsl_type
from tflite_gl.kernels.logical.expression import Result, terms
from tflite_gl.kernels.logical.normalization import GroupNormalization, Normalization
from tflite_gl.kernels.logical.operations import identity
from tflite_gl.kernels.logical.tensor import (
    Tensor,
    ceil_div,
)
from tflite_gl.kernels.ops.kernel import Kernel
from tflite_gl.kernels.target import MAX_STEPS, Target


class _Statistic(NamedTuple):
    """As the template needs it."""

    name: str
    type: str
    combine: str | None
    total_type: str | None


def start_normalization(
    kernel: str, operation: Normalization, destination: Destination
) -> tuple[Launch, tuple[_Statistic, ...]]:
    """A launch with a function for each of the operation's expressions."""
    result = destination.result
    per_row = Tensor((result.rows, 1), result.dtype)
    launch, known, statistics = Launch(kernel, destination), list[Result](), []
    for name, combine, summed, finish in operation.statistics:
        given = known.copy()
        if combine and summed:
            launch.function(f"{name.name}_term", summed, result, *known)
            launch.numbers(**{f"{name.name}_identity": identity(combine, summed.dtype)})
            given.append(Result(summed.dtype))
        launch.function(f"{name.name}_finish", finish, per_row, *given)
        known.append(name)
        total_type = glsl_type(summed.dtype) if summed else None
        statistics.append(_Statistic(name.name, glsl_type(name.dtype), combine, total_type))
    return launch.function("normalized", operation.expression, result, *known), tuple(statistics)


def work_of_slice(operation: Normalization) -> int:
    return 32 * sum(len(terms(expression)) for expression in operation.expressions)


class NormalizationKernel(Kernel[Normalization]):
    name = "normalization"
    computes = Normalization

    def applies(self, operation: Normalization, target: Target) -> bool:
        return not isinstance(operation, GroupNormalization)

    def lower(self, operation: Normalization, destination: Destination) -> list[Dispatch]:
        result, target = destination.result, destination.target
        launch, statistics = start_normalization(self.name, operation, destination)
        shortest_team = 2 ** (ceil_div(operation.steps_in_row, MAX_STEPS) - 1).bit_length()
        team = max(team_size(target, result.slices, result.rows), shortest_team)
        group = (team, max(target.group_size // team, 1), 1)
        return launch.over(
            (result.rows, 1, 1) if team == 1 else (team, result.rows, 1),
            work=work_of_slice(operation) * ceil_div(result.slices, team),
            team_group=None if team == 1 else group,
            shared_bytes=operation.totals * math.prod(group) * SHARED_BYTES_OF_MEMBER,
            statistics=statistics,
            team=team,
        )
