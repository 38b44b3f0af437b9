"""Evaluates any elementwise expression."""

from dataclasses import replace

from tflite_gl.kernels.codegen.dispatch import Dispatch
from tflite_gl.kernels.codegen.launch import Destination, Launch
from tflite_gl.kernels.logical.expression import terms, trip_count
from tflite_gl.kernels.logical.operations import Elementwise
from tflite_gl.kernels.ops.kernel import Kernel
from tflite_gl.kernels.requantization import with_lean_requantization


class ElementwiseKernel(Kernel[Elementwise]):
    name = "elementwise"
    computes = Elementwise

    def lower(self, operation: Elementwise, destination: Destination) -> list[Dispatch]:
        result = destination.result
        expression = with_lean_requantization(operation.expression, destination.target.family)
        launch = Launch(self.name, replace(destination, epilogue=expression))
        work = 32 * (len(terms(expression)) + trip_count(expression))
        return launch.over((result.rows, result.slices, 1), work=work)
