"""Evaluates any elementwise expression."""

from dataclasses import replace

from tflite_gl.kernels.codegen.dispatch import Dispatch
from tflite_gl.kernels.codegen.launch import Destination, Launch
from tflite_gl.kernels.logical.expression import terms, trip_count
from tflite_gl.kernels.logical.operations import Elementwise
from tflite_gl.kernels.ops.kernel import Kernel


class ElementwiseKernel(Kernel[Elementwise]):
    name = "elementwise"
    computes = Elementwise

    def lower(self, operation: Elementwise, destination: Destination) -> list[Dispatch]:
        result, expression = destination.result, operation.expression
        launch = Launch(self.name, replace(destination, epilogue=expression))
        work = 32 * (len(terms(expression)) + trip_count(expression))
        return launch.over((result.rows, result.slices, 1), work=work)
