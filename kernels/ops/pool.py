"""Computes pooling over two or three axes."""

from tflite_gl.kernels.codegen.dispatch import Dispatch
from tflite_gl.kernels.codegen.launch import Destination, Launch
from tflite_gl.kernels.codegen.window import window_uniforms
from tflite_gl.kernels.logical.operations import Pool, identity
from tflite_gl.kernels.logical.tensor import ceil_div
from tflite_gl.kernels.ops.kernel import Kernel
from tflite_gl.kernels.ops.reduce import split_reduction
from tflite_gl.kernels.target import MAX_STEPS


class PoolKernel(Kernel[Pool]):
    name = "pool"
    computes = Pool

    def lower(self, operation: Pool, destination: Destination) -> list[Dispatch]:
        window, result = operation.window, destination.result
        parts = ceil_div(window.taps, MAX_STEPS)
        partial, joining = split_reduction(destination, operation.combine, parts)
        launch = Launch(self.name, partial).reads(source=operation.source)
        launch.uniforms(
            **window_uniforms(window, operation.source),
            pixels=result.rows,
            taps=window.taps,
            taps_per_part=ceil_div(window.taps, parts),
            identity=identity(operation.combine, result.dtype),
        )
        pooling = launch.over(
            (result.rows, result.slices, parts),
            work=32 * ceil_div(window.taps, parts),
            spatial_rank=len(window.size),
            combine=operation.combine,
        )
        return pooling + joining
