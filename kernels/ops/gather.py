"""Copies rows of a table, at indices that are only known at run time."""

from tflite_gl.kernels.codegen.dispatch import Dispatch
from tflite_gl.kernels.codegen.launch import Destination, Launch
from tflite_gl.kernels.logical.operations import Gather
from tflite_gl.kernels.logical.tensor import INT32, Tensor
from tflite_gl.kernels.ops.kernel import Kernel


class GatherKernel(Kernel[Gather]):
    name = "gather"
    computes = Gather

    def lower(self, operation: Gather, destination: Destination) -> list[Dispatch]:
        table, result = operation.table, destination.result
        launch = Launch(self.name, destination).reads(table=table)
        launch.function("index_of", operation.indices, Tensor((operation.count, 1), INT32))
        return launch.uniforms(last_row=table.rows - 1).over((result.rows, result.slices, 1))
