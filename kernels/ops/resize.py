"""Resizes an image by bilinear interpolation."""

from tflite_gl.kernels.codegen.dispatch import Dispatch
from tflite_gl.kernels.codegen.launch import Destination, Launch
from tflite_gl.kernels.codegen.parameters import Divisor
from tflite_gl.kernels.logical.operations import Resize
from tflite_gl.kernels.logical.tensor import ceil_div
from tflite_gl.kernels.ops.kernel import Kernel

# Several slices share one invocation's overhead on llvmpipe, and its fetches from the tables.
_SLICES_PER_RUN = 8


class ResizeKernel(Kernel[Resize]):
    name = "resize"
    computes = Resize

    def lower(self, operation: Resize, destination: Destination) -> list[Dispatch]:
        source, lines, columns = operation.source, operation.lines, operation.columns
        runs, pixels = ceil_div(source.slices, _SLICES_PER_RUN), destination.result.rows
        launch = Launch(self.name, destination).reads(source=source, lines=lines, columns=columns)
        launch.uniforms(
            output_height=Divisor(lines.rows, pixels),
            output_width=Divisor(columns.rows, pixels),
            slices_per_run=ceil_div(source.slices, runs),
            source_size=source.shape[1:3],
        )
        return launch.over((pixels, runs, 1), work=64 * _SLICES_PER_RUN)
