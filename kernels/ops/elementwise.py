"""Evaluates any elementwise expression."""

from dataclasses import replace

from tflite_gl.kernels.codegen.dispatch import Dispatch
from tflite_gl.kernels.codegen.launch import Destination, Launch
from tflite_gl.kernels.families import Family
from tflite_gl.kernels.logical.expression import Expression, register_pressure, terms, trip_count
from tflite_gl.kernels.logical.operations import Elementwise
from tflite_gl.kernels.logical.tensor import Tensor
from tflite_gl.kernels.ops.kernel import Kernel
from tflite_gl.kernels.requantization import with_lean_requantization

# Every GPU has registers for this many texels, beside those that its family can fetch ahead.
_LIVE_TEXELS = 6


class ElementwiseKernel(Kernel[Elementwise]):
    name = "elementwise"
    computes = Elementwise

    def lower(self, operation: Elementwise, destination: Destination) -> list[Dispatch]:
        result, family = destination.result, destination.target.family
        expression = with_lean_requantization(operation.expression, family)
        by_lane = result.channels > 1 and _would_spill(expression, family)
        if by_lane:
            launch = Launch(self.name, destination)
            launch.function("element", expression, Tensor((result.size, 1), result.dtype))
        else:
            launch = Launch(self.name, replace(destination, epilogue=expression))
        work = 32 * (len(terms(expression)) + trip_count(expression))
        return launch.over((result.rows, result.slices, 1), work=work, by_lane=by_lane)


def _would_spill(expression: Expression, family: Family) -> bool:
    """Returns whether evaluating an expression on four lanes at once would spill registers."""
    room = _LIVE_TEXELS + family.texels_in_flight
    return family.has_register_pressure and register_pressure(expression) > room
