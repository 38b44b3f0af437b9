"""Chooses the tensors that precision="fp16" stores in half floats. Arithmetic stays in 32 bits."""

import numpy as np

from tflite_gl.graph.nodes import Graph
from tflite_gl.kernels.logical.tensor import FLOAT32
from tflite_gl.kernels.ops.convolution import Convolution, MatrixProduct
from tflite_gl.kernels.ops.depthwise import Depthwise
from tflite_gl.kernels.ops.reduce import Reduce

_LARGEST_HALF = 65504


def store_halves(graph: Graph) -> None:
    """Products' weights and results become half floats, and so does what is made of them alone.

    Sums stay whole, with all that follows from them, since they overflow so easily. So do the
    graph's inputs and outputs.
    """
    outputs = set(graph.outputs)
    for step in graph.steps:
        operation = step.operation
        if isinstance(operation, Convolution | MatrixProduct | Depthwise):
            weights, half = operation.weights, True
            if weights.dtype == FLOAT32 and weights.data is not None:
                weights.half = bool(np.abs(weights.data).max() <= _LARGEST_HALF)
        else:
            computed = [tensor for tensor in step.inputs if tensor.data is None]
            half = bool(computed) and all(tensor.half for tensor in computed)
            half = half and not isinstance(operation, Reduce)
        step.output.half = half and step.output.dtype == FLOAT32 and step.output not in outputs
