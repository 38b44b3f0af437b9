"""Conversions between types."""

import numpy as np

from tflite_gl.errors import require
from tflite_gl.graph.algebra import reduce
from tflite_gl.graph.value import Value
from tflite_gl.kernels.tensor import BOOL, FLOAT16, FLOAT32, INT32, INT64, DType
from tflite_gl.visitors import quantization as q
from tflite_gl.visitors.dispatcher import ANY_TYPE, FLOATS, QUANTIZED, visits
from tflite_gl.visitors.node import Node


@visits("CAST", ANY_TYPE, max_version=9)
def visit_cast_operator(node: Node) -> Value:
    return cast(node.input(0), q.dtype_of(node.output))


def cast(x: Value, dtype: DType) -> Value:
    """Floats saturate an integer type, and a NaN counts as too large."""
    if x.dtype.kind != "f" or dtype.kind not in "iu":
        return x.astype(dtype)
    x, limits = x.astype(FLOAT32), np.iinfo(dtype)
    beyond = np.float32(limits.max + 1)
    within = x.clip(limits.min, np.nextafter(beyond, np.float32(0))).astype(dtype)
    return (x < beyond).choose(within, limits.max)


@visits("BITCAST", ANY_TYPE.replace(" bool", ""))
def visit_bitcast_operator(node: Node) -> Value:
    x, dtype = node.input(0), q.dtype_of(node.output)
    require(dtype != BOOL, "its output is bool")
    old, new = 8 * x.dtype.itemsize, 8 * dtype.itemsize
    bits = to_bits(x).astype(INT64 if 64 in (old, new) else INT32)
    if old > new:
        bits = bits.reshape(*x.shape, 1) >> np.arange(0, old, new)
    elif old < new:
        require(x.shape[-1:] == (new // old,), "its last axis does not fill the wider type")
        unsigned = (bits < 0).choose(bits + 2**old, bits)
        places = 1 << np.arange(0, new, old)
        bits = reduce(unsigned * places, "add", [-1]).reshape(*x.shape[:-1])
    if dtype.kind != "f":
        return bits.astype(dtype)
    function = "half_from_bits" if dtype == FLOAT16 else "float_from_bits"
    return bits.astype(INT32).apply(function, dtype=dtype)


def to_bits(x: Value) -> Value:
    """A float's bits as int32. Other values are their own bits."""
    if x.dtype.kind != "f":
        return x
    return x.apply("half_to_bits" if x.dtype == FLOAT16 else "float_to_bits", dtype=INT32)


@visits("QUANTIZE", f"{FLOATS} {QUANTIZED} int32", max_version=6, limits="no 4-bit output")
def visit_quantize_operator(node: Node) -> Value:
    x, dtype = node.input(0), q.dtype_of(node.output)
    require(q.is_quantized(node.output) or (dtype == INT32 != x.dtype), f"its output is {dtype}")
    if x.dtype.kind == "f":
        require(dtype != INT32, "its output is int32")
        return q.quantize(x.astype(FLOAT32), node.output)
    factor = q.scale_ratio(node.output, x)
    return q.saturate(q.rescale(q.centred(x), factor), node.output)


@visits("DEQUANTIZE", f"float16 {QUANTIZED}", max_version=9, limits="int4 and int2 if constant")
def visit_dequantize_operator(node: Node) -> Value:
    return q.dequantize(node.input(0))


@visits("DENSIFY", f"{FLOATS} int8", limits="constant input")
def visit_densify_operator(node: Node) -> Value:
    """Sparse constants are expanded as they are read."""
    x = node.input(0)
    require(x.data is not None, "its input is not a constant")
    return x
