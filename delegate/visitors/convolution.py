"""Visitors for convolutions."""

from tflite_gl.abi.options import (
    Convolution3DOptions,
    ConvolutionOptions,
    DepthwiseOptions,
    TransposedConvolutionOptions,
)
from tflite_gl.dispatcher.node import Node
from tflite_gl.dispatcher.table import FLOAT, QUANTIZED, visits
from tflite_gl.errors import require, require_fit
from tflite_gl.graph.algebra import convolve, convolve_depthwise
from tflite_gl.graph.movement import repeat, transpose
from tflite_gl.graph.value import Value
from tflite_gl.kernels.logical.tensor import Shape
from tflite_gl.kernels.logical.window import Window
from tflite_gl.numerics.linear import convolve_by_weights
from tflite_gl.numerics.transposed_convolution import convolve_transposed
from tflite_gl.numerics.windows import sliding_window


def _window_2d(options: ConvolutionOptions | DepthwiseOptions, x: Value, weights: Value) -> Window:
    require(x.rank == weights.rank == 4, "it needs a 4-D input and 4-D weights")
    stride = options.stride_height, options.stride_width
    dilation = options.dilation_height, options.dilation_width
    return sliding_window(options.padding, x.shape[1:3], weights.shape[1:3], stride, dilation)


def _window_3d(options: Convolution3DOptions, source: Shape, weights: Value) -> Window:
    stride = options.stride_depth, options.stride_height, options.stride_width
    dilation = options.dilation_depth, options.dilation_height, options.dilation_width
    return sliding_window(options.padding, source[1:4], weights.shape[:3], stride, dilation)


@visits("CONV_2D", f"{FLOAT} {QUANTIZED}", inputs=(2, 3), weights=[1], max_version=8)
def visit_conv_2d_operator(node: Node) -> Value:
    x, weights, options = node.input(0), node.input(1), node.options(ConvolutionOptions)
    window = _window_2d(options, x, weights)
    outputs, depth = weights.shape[0], weights.shape[3]
    require(0 < depth <= x.shape[3], "its weights do not fit its input")
    groups = x.shape[3] // depth
    require(
        x.shape[3] % depth == 0 and outputs % groups == 0, "its channels do not split into groups"
    )

    def contract(x: Value, weights: Value, zero_point: int) -> Value:
        grouped = weights.reshape(groups, outputs // groups, window.taps, depth)
        return convolve(x, transpose(grouped, (0, 2, 3, 1)), window, zero_point)

    return convolve_by_weights(node, (x, weights, node.optional(2)), contract, options.activation)


@visits("DEPTHWISE_CONV_2D", f"{FLOAT} {QUANTIZED}", inputs=(2, 3), weights=[1], max_version=7)
def visit_depthwise_conv_2d_operator(node: Node) -> Value:
    x, weights, options = node.input(0), node.input(1), node.options(DepthwiseOptions)
    window = _window_2d(options, x, weights)
    outputs = weights.shape[3]
    fits = weights.shape[0] == 1 and x.shape[3] > 0 and outputs % x.shape[3] == 0
    require(fits, "its weights do not fit its input")

    def contract(x: Value, weights: Value, zero_point: int) -> Value:
        # The converter writes every convolution of a single input channel, such as a filter bank,
        # as a depthwise one.
        if x.shape[3] == 1 and outputs > 4:
            return convolve(x, weights.reshape(1, window.taps, 1, outputs), window, zero_point)
        x = repeat(x, (1, 1, 1, outputs // x.shape[3]))
        return convolve_depthwise(x, weights.reshape(window.taps, outputs), window, zero_point)

    return convolve_by_weights(node, (x, weights, node.optional(2)), contract, options.activation)


@visits("CONV_3D", FLOAT, inputs=(2, 3), weights=[1])
def visit_conv_3d_operator(node: Node) -> Value:
    x, weights, options = node.input(0), node.input(1), node.options(Convolution3DOptions)
    require(x.rank == weights.rank == 5, "it needs a 5-D input and 5-D weights")
    require(x.shape[4] == weights.shape[3], "its weights do not fit its input")
    window = _window_3d(options, x.shape, weights)

    def contract(x: Value, weights: Value, zero_point: int) -> Value:
        return convolve(x, weights.reshape(1, window.taps, *weights.shape[3:]), window, zero_point)

    return convolve_by_weights(node, (x, weights, node.optional(2)), contract, options.activation)


@visits(
    "TRANSPOSE_CONV",
    f"{FLOAT} {QUANTIZED}",
    inputs=(3, 4),
    weights=[1],
    typed_input=2,
    max_version=5,
    limits="constant output shape",
)
def visit_transpose_conv_operator(node: Node) -> Value:
    shape, options = (
        tuple(node.integers(0, "output shape")),
        node.options(TransposedConvolutionOptions),
    )
    weights, x = node.input(1), node.input(2)
    require(len(shape) == x.rank == weights.rank == 4, "it needs 4-D tensors")
    fits = (shape[0], shape[3]) == (x.shape[0], weights.shape[0]) and min(shape[1:3]) > 0
    require(fits, "its output shape does not fit its input")
    stride = options.stride_height, options.stride_width
    forward = sliding_window(options.padding, shape[1:3], weights.shape[1:3], stride)
    require_fit(forward.output_size == x.shape[1:3], "its output shape does not fit its input")

    def contract(x: Value, weights: Value, zero_point: int) -> Value:
        return convolve_transposed(x, weights, forward, shape[1:3], zero_point)

    return convolve_by_weights(node, (x, weights, node.optional(3)), contract, options.activation)


@visits(
    "CONV_3D_TRANSPOSE",
    FLOAT,
    inputs=(3, 4),
    weights=[1],
    typed_input=2,
    limits="constant output shape",
)
def visit_conv_3d_transpose_operator(node: Node) -> Value:
    shape, options = tuple(node.integers(0, "output shape")), node.options(Convolution3DOptions)
    weights, x = node.input(1), node.input(2)
    require(len(shape) == x.rank == weights.rank == 5, "it needs 5-D tensors")
    forward = _window_3d(options, shape, weights)
    fits = (shape[0], *forward.output_size, shape[4]) == (*x.shape[:4], weights.shape[3])
    require(fits and min(shape[1:4]) > 0, "its output shape does not fit its input")

    def contract(x: Value, weights: Value, zero_point: int) -> Value:
        outputs_first = transpose(weights, (3, 0, 1, 2, 4))
        return convolve_transposed(x, outputs_first, forward, shape[1:4], zero_point)

    return convolve_by_weights(node, (x, weights, node.optional(3)), contract, options.activation)
