"""Runs every strided copy in one program: transposes, slices, pads, tiles and reshapes."""

import numpy as np

from tflite_gl.kernels.codegen.addressing import Addressing, addressing
from tflite_gl.kernels.codegen.dispatch import Dispatch
from tflite_gl.kernels.codegen.launch import Destination, Launch
from tflite_gl.kernels.codegen.parameters import Divisor
from tflite_gl.kernels.logical.expression import Read
from tflite_gl.kernels.logical.operations import Elementwise
from tflite_gl.kernels.logical.views import Axis, strided
from tflite_gl.kernels.ops.kernel import Kernel
from tflite_gl.kernels.target import Target

_AXES = 4
_WHOLE_TEXELS = (Addressing.CHANNEL, Addressing.ROWS, Addressing.TEXELS)


class CopyKernel(Kernel[Elementwise]):
    name = "copy"
    computes = Elementwise

    def applies(self, operation: Elementwise, target: Target) -> bool:
        read = operation.expression
        if not isinstance(read, Read) or len(read.views) > 1:
            return False
        return all(len(view.simplified().axes) <= _AXES for view in read.views)

    def lower(self, operation: Elementwise, destination: Destination) -> list[Dispatch]:
        read, result = operation.expression, destination.result
        assert isinstance(read, Read)
        view = (read.views[0] if read.views else strided([result.size], [1])).simplified()
        axes = [Axis(1, 0, 0, 1)] * (_AXES - len(view.axes)) + list(view.axes)
        launch = Launch(self.name, destination).reads(source=read.tensor)
        launch.uniforms(
            offset=view.offset,
            fill=np.asarray(0 if read.fill is None else read.fill, read.dtype),
            source_channels=Divisor(read.tensor.channels, read.tensor.size),
            whole_texels=addressing(read, result)[0] in _WHOLE_TEXELS,
            **{f"size{n}": Divisor(axis.size, view.size) for n, axis in enumerate(axes) if n},
            **{f"axis{n}": (axis.stride, axis.low, axis.high) for n, axis in enumerate(axes)},
        )
        return launch.over((result.rows, result.slices, 1), work=128, axes=_AXES)
