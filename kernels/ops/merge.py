"""Runs one round of a merge sort that keeps only the largest keys."""

from tflite_gl.kernels.codegen.dispatch import Dispatch
from tflite_gl.kernels.codegen.launch import Destination, Launch
from tflite_gl.kernels.codegen.parameters import Divisor
from tflite_gl.kernels.logical.operations import Merge
from tflite_gl.kernels.ops.kernel import Kernel


class MergeKernel(Kernel[Merge]):
    name = "merge"
    computes = Merge

    def lower(self, operation: Merge, destination: Destination) -> list[Dispatch]:
        (_, runs, length, _), result = operation.keys.shape, destination.result
        _, pairs, merged_length, _ = result.shape
        launch = Launch(self.name, destination).reads(keys=operation.keys)
        launch.uniforms(
            merged_length=Divisor(merged_length, result.rows),
            pairs=Divisor(pairs, result.rows),
            runs=runs,
            run_length=length,
        )
        return launch.over((result.rows, 1, 1), work=64 * length.bit_length())
