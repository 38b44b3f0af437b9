"""Computes an 8-bit depthwise convolution with dot products along the lines of its filter."""

from tflite_gl.kernels.codegen.dispatch import Dispatch
from tflite_gl.kernels.codegen.launch import Destination
from tflite_gl.kernels.codegen.parameters import Divisor
from tflite_gl.kernels.dot_product import define_zero_points, has_packable_types, stored_weights_of
from tflite_gl.kernels.logical.operations import Depthwise
from tflite_gl.kernels.logical.tensor import INT32, Tensor, ceil_div
from tflite_gl.kernels.ops.depthwise import WIDEST_UNROLLED_FILTER, start_depthwise
from tflite_gl.kernels.ops.kernel import Kernel
from tflite_gl.kernels.packing import Packed
from tflite_gl.kernels.target import MAX_STEPS, Target

# With fewer taps in a line, a dot product would be mostly padding.
_NARROWEST_FILTER = 3


class PackedDepthwiseKernel(Kernel[Depthwise]):
    name = "depthwise_packed"
    computes = Depthwise
    tunables = ("depthwise_columns", "group_size")

    def applies(self, operation: Depthwise, target: Target) -> bool:
        height, width = operation.window.size
        fits = height <= MAX_STEPS and width <= WIDEST_UNROLLED_FILTER
        return fits and has_packable_types(operation)

    def pays(self, operation: Depthwise, target: Target) -> bool:
        return target.tuning.dot_product and operation.window.size[1] >= _NARROWEST_FILTER

    def lower(self, operation: Depthwise, destination: Destination) -> list[Dispatch]:
        (lines, run), height = operation.window.size, operation.window.output_size[0]
        stored, words = stored_weights_of(operation), ceil_div(run, 4)
        assert stored.constant is not None
        shape = (1, lines, run, stored.channels)
        packed = Packed(stored.constant, shape, stored.dtype, 8, INT32, 4 * words, 1)
        taps = Tensor((lines * words, 4 * stored.slices), INT32, packed)
        launch, strips, variant = start_depthwise(
            self.name, operation, destination, run, height, taps=taps
        )
        launch.uniforms(steps=lines, output_height=Divisor(height, strips))
        variant |= define_zero_points(launch, operation, groups=1, depth=run) | {
            "fetches_ahead": True
        }
        work = 16 * variant["tile_columns"] * words * lines
        return launch.over(
            (strips, destination.result.slices, 1), work=work, words=words, **variant
        )
