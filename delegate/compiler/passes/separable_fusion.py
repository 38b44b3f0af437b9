"""Fuses a depthwise convolution into the following 1×1 convolution, if that has few channels."""

from dataclasses import replace

from tflite_gl.compiler.passes.budget import fits_one_shader
from tflite_gl.graph.statements import Graph
from tflite_gl.kernels.gemm import geometry_of
from tflite_gl.kernels.logical.expression import trip_count
from tflite_gl.kernels.logical.operations import Convolution, Depthwise
from tflite_gl.kernels.logical.separable import SeparableConvolution
from tflite_gl.kernels.logical.tensor import FLOAT32
from tflite_gl.kernels.target import Target

_WIDEST_FILTER = 5
# A fused thread loops over every channel, whereas the depthwise kernel has a thread per slice.
_MAX_DEPTH = 256
# A deeper loop waits for memory hundreds of times in a row, which only a full GPU can hide.
_SHALLOW_DEPTH = 64
# A shallow one pays once the pixels, times this, reach the threads that keep the GPU busy.
_PIXELS_FOR_BUSY = 8


def fuse_separable(graph: Graph, target: Target) -> None:
    fusable = graph.fusable_producers()
    for statement in graph.statements:
        pointwise = statement.operation
        if not isinstance(pointwise, Convolution) or not _is_worth_fusing(pointwise, target):
            continue
        source = pointwise.source
        if (producer := fusable.get(source)) is None or trip_count(producer.epilogue):
            continue
        if isinstance(depthwise := producer.operation, Depthwise) and _fits(depthwise, pointwise):
            both = replace(
                statement, operation=SeparableConvolution(depthwise, producer.epilogue, pointwise)
            )
            if source not in both.inputs and fits_one_shader(both):
                statement.fuse(both.operation)


def _is_worth_fusing(pointwise: Convolution, target: Target) -> bool:
    geometry, weights, tuning = geometry_of(pointwise), pointwise.weights, target.tuning
    factor = _PIXELS_FOR_BUSY if pointwise.source.channels <= _SHALLOW_DEPTH else 1
    return (
        (geometry.window, geometry.groups, pointwise.block_scales) == (None, 1, None)
        and weights.constant is not None
        and weights.constant.narrow_bits is None
        and weights.channels <= tuning.fused_channels
        and pointwise.source.channels <= _MAX_DEPTH
        and geometry.pixels * factor >= tuning.busy_invocations
    )


def _fits(depthwise: Depthwise, pointwise: Convolution) -> bool:
    return (
        depthwise.source.dtype == pointwise.source.dtype == FLOAT32
        and depthwise.result().shape == pointwise.source.shape
        and max(depthwise.window.size) <= _WIDEST_FILTER
    )
