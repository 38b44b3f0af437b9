"""Computes wide 3×3 convolutions by Winograd's method, where that pays on the device."""

from tflite_gl.graph.nodes import Graph
from tflite_gl.kernels.layout import texel_count
from tflite_gl.kernels.ops.convolution import Convolution
from tflite_gl.kernels.ops.winograd import Winograd
from tflite_gl.kernels.target import Target


def choose_winograd(graph: Graph, target: Target) -> None:
    # Its scratch tensors may not much raise the memory that the largest tensors need anyway.
    spare = 2 * max((texel_count(step.output) for step in graph.steps), default=0)
    for step in graph.steps:
        if isinstance(step.operation, Convolution) and Winograd(step.operation).pays(target, spare):
            step.operation = Winograd(step.operation)
