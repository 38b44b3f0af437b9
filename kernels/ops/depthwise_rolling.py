"""Computes a depthwise convolution down the image, with the whole filter in registers."""

import math

from tflite_gl.kernels.codegen.dispatch import Dispatch
from tflite_gl.kernels.codegen.launch import Destination
from tflite_gl.kernels.codegen.parameters import Divisor
from tflite_gl.kernels.logical.operations import Depthwise
from tflite_gl.kernels.logical.tensor import ceil_div
from tflite_gl.kernels.ops.depthwise import Strips, start_depthwise
from tflite_gl.kernels.ops.kernel import Kernel
from tflite_gl.kernels.target import Target

_MAX_TAPS_IN_REGISTERS = 25
_MIN_LINES = 8


class RollingDepthwiseKernel(Kernel[Depthwise]):
    name = "depthwise_rolling"
    computes = Depthwise
    tunables = ("depthwise_columns", "depthwise_lines", "group_size")

    def applies(self, operation: Depthwise, target: Target) -> bool:
        window = operation.window
        return window.stride[0] == 1 < window.size[0] and window.taps <= _MAX_TAPS_IN_REGISTERS

    def pays(self, operation: Depthwise, target: Target) -> bool:
        return target.tuning.depthwise_lines > 1 and operation.window.output_size[0] > 1

    def lower(self, operation: Depthwise, destination: Destination) -> list[Dispatch]:
        window, tuning = operation.window, destination.target.tuning
        down = Strips.along(window, 0, max(tuning.depthwise_lines, _MIN_LINES))
        lines = ceil_div(window.output_size[0], down.sets * window.dilation[0])
        launch, strips, variant = start_depthwise(
            self.name, operation, destination, window.size[1], math.prod(down)
        )
        launch.uniforms(
            line_phases=Divisor(down.phases, strips),
            line_sets=Divisor(down.sets, strips),
            tile_lines=lines,
        )
        return launch.over(
            (strips, destination.result.slices, 1),
            work=16 * variant["tile_columns"] * window.taps * lines,
            filter_lines=window.size[0],
            **variant,
        )
