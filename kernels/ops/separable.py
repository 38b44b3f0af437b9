"""Computes a depthwise convolution and the pointwise one after it in one dispatch."""

from tflite_gl.kernels.codegen.dispatch import Dispatch
from tflite_gl.kernels.codegen.launch import Destination
from tflite_gl.kernels.codegen.parameters import Divisor
from tflite_gl.kernels.logical.expression import Result
from tflite_gl.kernels.logical.separable import SeparableConvolution
from tflite_gl.kernels.ops.depthwise import start_depthwise
from tflite_gl.kernels.ops.kernel import Kernel
from tflite_gl.kernels.weights import read_weights


class SeparableKernel(Kernel[SeparableConvolution]):
    name = "separable"
    computes = SeparableConvolution

    def lower(self, operation: SeparableConvolution, destination: Destination) -> list[Dispatch]:
        depthwise, target, slices = (
            operation.depthwise,
            destination.target,
            destination.result.slices,
        )
        window, between = depthwise.window, depthwise.result()
        tile_slices = slices + slices % 2
        sums = target.tuning.tile_rows * target.tuning.tile_slices
        columns = min(max(sums // tile_slices, 1), target.tuning.depthwise_columns)
        height = window.output_size[0]
        launch, strips, variant = start_depthwise(
            self.name, depthwise, destination, window.size[1], height, columns
        )
        weights = read_weights(launch, operation.pointwise.weights, None)
        launch.function("between", operation.between, between, Result(between.dtype))
        launch.uniforms(
            output_height=Divisor(height, strips),
            filter_lines=window.size[0],
            source_channels=between.channels,
        )
        work = 4 * variant["tile_columns"] * between.slices * (4 * window.taps + 4 * tile_slices)
        return launch.over(
            (strips, 1, 1),
            work=work,
            wide=True,
            weights=weights,
            tile_slices=tile_slices,
            **variant,
        )
