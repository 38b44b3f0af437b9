"""Computes a depthwise convolution, one row of the filter at a time."""

import math
from typing import Any, NamedTuple

from tflite_gl.kernels.codegen.dispatch import Dispatch
from tflite_gl.kernels.codegen.launch import Destination, Launch
from tflite_gl.kernels.codegen.parameters import Divisor
from tflite_gl.kernels.gemm import exact_terms, launch_sums
from tflite_gl.kernels.logical.operations import Depthwise
from tflite_gl.kernels.logical.tensor import Tensor, ceil_div
from tflite_gl.kernels.logical.window import Window
from tflite_gl.kernels.ops.kernel import Kernel
from tflite_gl.kernels.ops.reduce import split_reduction
from tflite_gl.kernels.target import MAX_STEPS

WIDEST_UNROLLED_FILTER = 7
# A filter wider than this needs too many registers for a strip of more than two columns.
_WIDEST_RUN_OF_FULL_STRIP = 3


class Strips(NamedTuple):
    """The division of an output axis into `phases` × `sets` strips.

    A strip is the run of outputs that one thread computes. They are spaced by the dilation, so that
    they share inputs.
    """

    phases: int
    """The number of interleaved strips: the dilation, or the output's size if that is smaller."""
    sets: int

    @classmethod
    def along(cls, window: Window, axis: int, length: int) -> "Strips":
        size, dilation = window.output_size[axis], window.dilation[axis]
        return cls(min(dilation, size), ceil_div(size, length * dilation))


def start_depthwise(
    kernel: str,
    operation: Depthwise,
    destination: Destination,
    run: int,
    lines: int,
    columns: int = 0,
    taps: Tensor | None = None,
) -> tuple[Launch, int, dict[str, Any]]:
    """Sets up a `Launch` for a depthwise kernel, in which each thread computes a strip of outputs.

    Returns the launch, the total number of strips, and the template's variables. `lines` is the
    number of rows of strips in each image. `run` is how many columns of the filter are unrolled.
    `taps` replaces the operation's weights, for a shader that reads them in another form.
    """
    window, source = operation.window, operation.source
    columns = (
        (columns or destination.target.tuning.depthwise_columns) if window.output_size[1] > 1 else 1
    )
    if run > _WIDEST_RUN_OF_FULL_STRIP and destination.target.family.has_register_pressure:
        columns = min(ceil_div(columns, window.stride[1]), 2)
    across = Strips.along(window, 1, columns)
    strips = source.shape[0] * lines * math.prod(across)
    launch = launch_sums(kernel, operation, destination, window.taps)
    launch.reads(source=source).reads_table(taps=taps or operation.weights)
    launch.uniforms(
        column_sets=Divisor(across.sets, strips),
        column_phases=Divisor(across.phases, strips),
        source_size=source.shape[1:3],
        output_size=window.output_size,
        stride=window.stride,
        dilation=window.dilation,
        padding=window.padding,
        zero_point=operation.zero_point,
    )
    seen = {pixel * window.stride[1] + tap for pixel in range(columns) for tap in range(run)}
    variant = {
        "W": "vec4" if window.taps <= exact_terms(operation) else "ivec4",
        "has_zero_point": source.dtype.kind != "f",
        "tile_columns": columns,
        "column_stride": window.stride[1],
        "source_columns": tuple(sorted(seen)),
        "run": run,
        "fetches_ahead": False,
    }
    return launch, strips, variant


class DepthwiseKernel(Kernel[Depthwise]):
    name = "depthwise"
    computes = Depthwise
    tunables = ("depthwise_columns", "group_size")

    def lower(self, operation: Depthwise, destination: Destination) -> list[Dispatch]:
        window, result = operation.window, destination.result
        run = window.size[1] if window.size[1] <= WIDEST_UNROLLED_FILTER else 1
        height, steps = window.output_size[0], window.taps // run
        parts = ceil_div(steps, MAX_STEPS)
        partial, joining = split_reduction(destination, "add", parts)
        launch, strips, variant = start_depthwise(self.name, operation, partial, run, height)
        launch.uniforms(
            pixels=result.rows,
            steps=steps,
            steps_per_part=ceil_div(steps, parts),
            output_height=Divisor(height, strips),
            runs_per_line=Divisor(window.size[1] // run, steps),
        )
        variant["is_split"] = parts > 1 or run < window.size[1]
        variant["fetches_ahead"] = destination.target.family.delays_fetches
        work = 16 * variant["tile_columns"] * run * ceil_div(steps, parts)
        return launch.over((strips, result.slices, parts), work=work, **variant) + joining
