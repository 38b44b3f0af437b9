"""Visitors for pooling."""

from dataclasses import dataclass

from tflite_gl.abi.named_options import read_named
from tflite_gl.abi.options import PoolOptions
from tflite_gl.dispatcher.node import Node
from tflite_gl.dispatcher.table import FLOAT, QUANTIZED, visits
from tflite_gl.errors import require
from tflite_gl.graph.algebra import window_counts
from tflite_gl.graph.value import Value
from tflite_gl.kernels.logical.functions import Function
from tflite_gl.kernels.logical.tensor import FLOAT32
from tflite_gl.kernels.logical.window import Window
from tflite_gl.numerics import quantization as q
from tflite_gl.numerics.floats import divide
from tflite_gl.numerics.windows import SAME, VALID, pool, sliding_window


def _average(x: Value, window: Window) -> Value:
    """Averages each window, not counting padding. Integers round halves away from zero."""
    sums, counts = pool(x, window, "add"), window_counts(window, x.shape[1:-1])
    if x.dtype == FLOAT32:
        return divide(sums, counts)
    return ((sums + sums.apply(Function.SIGN) * (counts // 2)) / counts).astype(x.dtype)


def _activate(node: Node, x: Value, activation: int) -> Value:
    if x.dtype == FLOAT32:
        return q.activate(x, activation)
    if activation == q.NO_ACTIVATION:
        return x
    return x.clip(*q.stored_range(node.output, *q.activation_range(activation)))


@visits("AVERAGE_POOL_2D MAX_POOL_2D", f"{FLOAT} {QUANTIZED}", max_version=3)
@visits("L2_POOL_2D", FLOAT)
def visit_pool_2d_operator(node: Node) -> Value:
    x, options = node.input(0), node.options(PoolOptions)
    require(x.rank == 4, "it needs a 4-D input")
    size = options.filter_height, options.filter_width
    stride = options.stride_height, options.stride_width
    window = sliding_window(options.padding, x.shape[1:3], size, stride)
    if node.op == "MAX_POOL_2D":
        pooled = pool(x, window, "maximum")
    elif node.op == "AVERAGE_POOL_2D":
        pooled = _average(x, window)
    else:
        pooled = _average(x * x, window).apply(Function.SQUARE_ROOT)
    return _activate(node, pooled, options.activation)


@dataclass(frozen=True)
class _Pool3DOptions:
    data_format: str
    padding: str
    ksize: tuple[int, ...]
    strides: tuple[int, ...]


@visits("AveragePool3D MaxPool3D", f"{FLOAT} int8 int16", limits="NDHWC", custom=True)
def visit_pool_3d_operator(node: Node) -> Value:
    x, options = node.input(0), read_named(_Pool3DOptions, node.info.custom_options)
    size, stride = options.ksize, options.strides
    padding = {"SAME": SAME, "VALID": VALID}.get(options.padding, 0)
    require(
        options.data_format == "NDHWC" and x.rank == len(size) == len(stride) == 5, "it needs NDHWC"
    )
    require({size[0], size[4], stride[0], stride[4]} == {1}, "it pools over batch or channels")
    window = sliding_window(padding, x.shape[1:4], size[1:4], stride[1:4])
    pooled = pool(x, window, "maximum") if node.op == "MaxPool3D" else _average(x, window)
    return _activate(node, pooled, q.NO_ACTIVATION)
