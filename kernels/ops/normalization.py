"""Computes softmax, layer norm or any op that needs its row's statistics, in one dispatch."""

import math
from typing import Any

from tflite_gl.kernels.codegen.dispatch import Dispatch
from tflite_gl.kernels.codegen.launch import Destination, Launch
from tflite_gl.kernels.codegen.reduction import SHARED_BYTES_PER_THREAD, threads_per_result
from tflite_gl.kernels.codegen.types import glsl_type
from tflite_gl.kernels.codegen.unrolling import fetch_count, unroll_factor
from tflite_gl.kernels.codegen.variants import RowStatistic
from tflite_gl.kernels.logical.expression import Result, terms
from tflite_gl.kernels.logical.normalization import GroupNormalization, Normalization
from tflite_gl.kernels.logical.operations import identity
from tflite_gl.kernels.logical.tensor import Tensor, ceil_div
from tflite_gl.kernels.ops.kernel import Kernel
from tflite_gl.kernels.target import MAX_STEPS, Target


def define_normalization(
    launch: Launch, operation: Normalization, *, fetches_ahead: bool = False
) -> tuple[RowStatistic, ...]:
    """Defines a GLSL function for each of the operation's expressions."""
    result = operation.result()
    per_row, known, statistics = Tensor((result.rows, 1), result.dtype), list[Result](), []
    for name, combine, summed, finish in operation.statistics:
        given = known.copy()
        if combine and summed:
            launch.function(
                f"{name.name}_term", summed, result, *known, fetches_ahead=fetches_ahead
            )
            launch.uniforms(**{f"{name.name}_identity": identity(combine, summed.dtype)})
            given.append(Result(summed.dtype))
        launch.function(f"{name.name}_finish", finish, per_row, *given)
        known.append(name)
        total_type = glsl_type(summed.dtype) if summed else None
        statistics.append(RowStatistic(name.name, glsl_type(name.dtype), combine, total_type))
    launch.function("normalized", operation.expression, result, *known, fetches_ahead=fetches_ahead)
    return tuple(statistics)


def define_row_statistics(launch: Launch, operation: Normalization, threads: int) -> dict[str, Any]:
    """Sets a launch up for shaders/row_statistics.glsl, and returns the template's values."""
    result, fetches = operation.result(), max(map(fetch_count, operation.expressions))
    # Many rows hide each other's waits for memory.
    is_idle = result.rows * threads < launch.target.tuning.busy_invocations
    trips = ceil_div(result.slices, threads) if is_idle and threads > 1 else 1
    return {
        "statistics": define_normalization(launch, operation, fetches_ahead=True),
        "Normalized": glsl_type(result.dtype),
        "row_unroll": unroll_factor(launch.target, trips, fetches),
    }


def work_of_slice(operation: Normalization) -> int:
    return 32 * sum(len(terms(expression)) for expression in operation.expressions)


class NormalizationKernel(Kernel[Normalization]):
    name = "normalization"
    computes = Normalization

    def applies(self, operation: Normalization, target: Target) -> bool:
        return not isinstance(operation, GroupNormalization)

    def lower(self, operation: Normalization, destination: Destination) -> list[Dispatch]:
        result, target = destination.result, destination.target
        launch = Launch(self.name, destination)
        min_threads = 2 ** (ceil_div(operation.steps_in_row, MAX_STEPS) - 1).bit_length()
        threads = max(threads_per_result(target, result.slices, result.rows), min_threads)
        group = (threads, max(target.group_size // threads, 1), 1)
        return launch.over(
            (result.rows, 1, 1) if threads == 1 else (threads, result.rows, 1),
            work=work_of_slice(operation) * ceil_div(result.slices, threads),
            work_group=None if threads == 1 else group,
            shared_bytes=operation.totals * math.prod(group) * SHARED_BYTES_PER_THREAD,
            threads=threads,
            **define_row_statistics(launch, operation, threads),
        )
