"""Replaces a box of a tensor where it lies, as a cache of keys and values is written."""

from tflite_gl.kernels.codegen.dispatch import Destination, Dispatch, Launch
from tflite_gl.kernels.codegen.parameters import Divisor
from tflite_gl.kernels.logical.operations import Update
from tflite_gl.kernels.logical.tensor import INT32, Tensor, ceil_div
from tflite_gl.kernels.logical.views import strides_of
from tflite_gl.kernels.ops.kernel import Kernel


class UpdateKernel(Kernel[Update]):
    name = "update"
    computes = Update

    def lower(self, operation: Update, destination: Destination) -> list[Dispatch]:
        """The destination must already hold the target."""
        target, rank = operation.target, len(operation.box_shape)
        box, launch = Tensor(operation.box_shape, target.dtype), Launch(self.name, destination)
        if cuts_rows := box.channels < target.channels:
            launch.reads(before=destination.output)
        launch.function("box", operation.box, box)
        launch.function("starts", operation.starts, Tensor((rank,), INT32))
        launch.uniforms(box_channels=box.channels, last_box_slice=box.slices - 1)
        for axis, stride in enumerate(strides_of(target.shape[:-1])):
            launch.uniforms(**{f"box_size{axis}": Divisor(box.shape[axis], box.rows)})
            launch.uniforms(**{f"row_stride{axis}": stride})
        slices = ceil_div(box.channels + 3 * cuts_rows, 4)
        return launch.over((box.rows, slices, 1), work=128, rank=rank, cuts_rows=cuts_rows)
