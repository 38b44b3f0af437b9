"""Reduces a tensor along one axis. Other kernels use it to split a long sum into parts."""

import math

from tflite_gl.kernels.codegen.dispatch import Dispatch
from tflite_gl.kernels.codegen.launch import Destination, Launch
from tflite_gl.kernels.codegen.parameters import Divisor
from tflite_gl.kernels.codegen.reduction import SHARED_BYTES_PER_THREAD, threads_per_result
from tflite_gl.kernels.logical.expression import Read, terms, trip_count
from tflite_gl.kernels.logical.operations import (
    Combine,
    Reduce,
    identity,
)
from tflite_gl.kernels.logical.tensor import (
    Tensor,
    ceil_div,
)
from tflite_gl.kernels.ops.kernel import Kernel
from tflite_gl.kernels.target import MAX_STEPS

# A loop of a few hundred terms also keeps a float sum's rounding errors small.
_MAX_STEPS_PER_THREAD = 256


def split_reduction(
    destination: Destination, combine: Combine, parts: int
) -> tuple[Destination, list[Dispatch]]:
    """Prepares to split a kernel's long reduction into `parts` that run in parallel.

    Returns the destination to which the kernel should write its partial results, one after another,
    and the dispatches that combine them into the original destination.
    """
    if parts == 1:
        return destination, []
    result = destination.result
    partial = destination.scratch((parts, result.rows, result.channels), result.dtype)
    join = Reduce(Read(partial.output), partial.output.shape, 0, combine)
    return partial, ReduceKernel().lower(join, destination)


class ReduceKernel(Kernel[Reduce]):
    name = "reduce"
    computes = Reduce

    def lower(self, operation: Reduce, destination: Destination) -> list[Dispatch]:
        expression, shape, axis = operation.expression, operation.shape, operation.axis
        source, result = Tensor(shape, expression.dtype), destination.result
        over_channels = axis == len(shape) - 1
        steps = source.slices if over_channels else shape[axis]
        threads = threads_per_result(destination.target, steps, result.rows * result.slices)
        most_steps = min(_MAX_STEPS_PER_THREAD, 4 * MAX_STEPS // (1 + trip_count(expression)))
        parts = ceil_div(steps, threads * most_steps)
        rows = parts * result.rows
        partial, joining = split_reduction(destination, operation.combine, parts)
        launch = Launch(self.name, partial).function("term", expression, source)
        launch.uniforms(
            steps=steps,
            steps_per_part=ceil_div(steps, parts),
            outer_rows=Divisor(math.prod(shape[:axis]), rows),
            inner_rows=Divisor(math.prod(shape[axis + 1 : -1]), rows),
            source_channels=source.channels,
            identity=identity(operation.combine, source.dtype),
        )
        reducing = launch.over(
            (rows, result.slices, 1) if threads == 1 else (threads, result.slices, rows),
            work=32 * len(terms(expression)) * ceil_div(steps, parts * threads),
            work_group=None if threads == 1 else (threads, 1, 1),
            shared_bytes=threads * SHARED_BYTES_PER_THREAD,
            combine=operation.combine,
            over_channels=over_channels,
            threads=threads,
        )
        return reducing + joining
