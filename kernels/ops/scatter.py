"""Adding rows into positions that are only known at run time."""

from tflite_gl.kernels.codegen.dispatch import Destination, Dispatch, Launch
from tflite_gl.kernels.logical.operations import Scatter
from tflite_gl.kernels.logical.tensor import ceil_div
from tflite_gl.kernels.ops.kernel import Kernel
from tflite_gl.kernels.ops.reduce import in_parts
from tflite_gl.kernels.target import MAX_STEPS


class ScatterKernel(Kernel[Scatter]):
    name = "scatter"
    computes = Scatter

    def lower(self, operation: Scatter, destination: Destination) -> list[Dispatch]:
        steps, result = operation.indices.size, destination.result
        parts = ceil_div(steps, MAX_STEPS)
        partial, joining = in_parts(destination, "add", parts)
        launch = Launch(self.name, partial)
        launch.reads(updates=operation.updates, indices=operation.indices)
        launch.numbers(rows=result.rows, steps=steps, steps_per_part=ceil_div(steps, parts))
        work = 16 * ceil_div(steps, parts)
        return launch.over((result.rows, result.slices, parts), work=work) + joining
