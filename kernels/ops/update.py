"""Overwrites a rectangular region of a tensor in place. This is how a KV cache is written."""

from collections.abc import Sequence
from typing import NamedTuple

from tflite_gl.kernels.codegen.dispatch import Dispatch
from tflite_gl.kernels.codegen.launch import Destination, Launch
from tflite_gl.kernels.codegen.parameters import Divisor, Parameter
from tflite_gl.kernels.codegen.types import glsl_type, glsl_zero
from tflite_gl.kernels.logical.operations import Update
from tflite_gl.kernels.logical.tensor import INT32, Tensor, ceil_div
from tflite_gl.kernels.logical.views import strides_of
from tflite_gl.kernels.ops.kernel import Kernel


class _Box(NamedTuple):
    """The values that fill the template for one update."""

    name: str
    output: str
    type: str
    zero: str
    rank: int
    cuts_rows: bool


class UpdateKernel(Kernel[Update]):
    name = "update"
    computes = Update

    def lower(self, operation: Update, destination: Destination) -> list[Dispatch]:
        return self.lower_together([(operation, destination.output)], destination)

    def lower_together(
        self, updates: Sequence[tuple[Update, Tensor]], first: Destination
    ) -> list[Dispatch]:
        """Lowers several independent updates, given as (update, output) pairs, to one dispatch.

        Each output must already hold the contents of its update's target tensor.
        """
        launch, boxes, texels = Launch(self.name, first), [], 0
        for number, (update, output) in enumerate(updates):
            name, box = f"box{number}", Tensor(update.box_shape, output.dtype)
            written, rank = f"output{number or ''}", len(box.shape)
            if number:
                launch.interface.write(written, output, launch.interface.storage_of(output))
            if cuts_rows := box.channels < output.channels:
                launch.reads(**{f"{name}_before": output})
            launch.function(name, update.box, box)
            launch.function(f"{name}_starts", update.starts, Tensor((rank,), INT32))
            reach = ceil_div(box.channels + 3 * cuts_rows, 4)
            numbers: dict[str, Parameter] = {
                "rows": box.rows,
                "reach": Divisor(reach),
                "channels": box.channels,
                "target_channels": output.channels,
            }
            for axis, stride in enumerate(strides_of(output.shape[:-1])):
                numbers[f"size{axis}"] = Divisor(box.shape[axis], box.rows)
                numbers[f"row_stride{axis}"] = stride
            launch.uniforms(**{f"{name}_{key}": value for key, value in numbers.items()})
            launch.constants(**{f"{name}_last_axis": rank - 1})
            types = glsl_type(output.dtype), glsl_zero(output.dtype)
            boxes.append(_Box(name, written, *types, rank, cuts_rows))
            texels = max(texels, box.rows * reach)
        return launch.over((texels, 1, len(boxes)), work=128, wide=True, boxes=tuple(boxes))
