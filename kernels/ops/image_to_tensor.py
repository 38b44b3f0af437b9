"""Converts, crops, resamples and normalizes a frame in one dispatch."""

from tflite_gl.kernels.codegen.dispatch import Dispatch
from tflite_gl.kernels.codegen.launch import Destination, Launch
from tflite_gl.kernels.codegen.parameters import Divisor
from tflite_gl.kernels.logical.images import GRAY_WEIGHTS, PARAMETERS, ImageToTensor
from tflite_gl.kernels.ops.kernel import Kernel

_WORK_PER_TAP = 48


class ImageToTensorKernel(Kernel[ImageToTensor]):
    name = "image_to_tensor"
    computes = ImageToTensor

    def lower(self, operation: ImageToTensor, destination: Destination) -> list[Dispatch]:
        layout, fields = operation.layout, PARAMETERS.fields
        assert fields is not None
        launch = Launch(self.name, destination)
        launch.reads(pixels=operation.pixels, parameters=operation.parameters)
        launch.constants(**{f"at_{name}": field[1] // 16 for name, field in fields.items()})
        launch.uniforms(height=layout.height, width=layout.width)
        launch.uniforms(clip_length=Divisor(layout.clip_length))
        columns = destination.result.slices if layout.channels_first else layout.width
        return launch.over(
            (columns, layout.height, layout.images),
            work=_WORK_PER_TAP * operation.taps * (4 if layout.channels_first else 1),
            colours=layout.channels,
            channels_first=layout.channels_first,
            is_normalized=operation.is_normalized,
            may_be_nan=operation.pixels.dtype.kind == "f",
            gray_weights=GRAY_WEIGHTS,
        )
