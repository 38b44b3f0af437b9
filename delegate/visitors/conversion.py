"""Visitors for conversions between types."""

import numpy as np

from tflite_gl.abi.options import FakeQuantOptions
from tflite_gl.dispatcher.node import Node
from tflite_gl.dispatcher.table import ANY_REAL, ANY_TYPE, FLOAT, FLOATS, QUANTIZED, visits
from tflite_gl.errors import require
from tflite_gl.graph.algebra import reduce
from tflite_gl.graph.value import Value
from tflite_gl.kernels.logical.functions import Function, round_half_away
from tflite_gl.kernels.logical.tensor import FLOAT16, FLOAT32, INT32, INT64
from tflite_gl.numerics import quantization as q
from tflite_gl.numerics.casts import cast, round_to_bfloat16, to_bits
from tflite_gl.numerics.floats import larger

_SMALLEST_SPAN, _LARGEST_SPAN = 1e-30, 1e38


@visits("CAST", ANY_TYPE, max_version=10, limits="bfloat16 and float64 between two CASTs")
def visit_cast_operator(node: Node) -> Value:
    x, output = node.input(0), node.output
    if output.type_name == "bfloat16":
        return round_to_bfloat16(cast(x, FLOAT32))
    if output.type_name == "float64":
        require(np.can_cast(x.dtype, FLOAT32), f"float32 cannot hold its {x.dtype} values")
    return cast(x, q.dtype_of(output))


@visits("BITCAST", ANY_REAL.replace(" bool", ""))
def visit_bitcast_operator(node: Node) -> Value:
    x, dtype = node.input(0), q.dtype_of(node.output)
    require(dtype.kind in "fiu", f"its output is {dtype}")
    old, new = 8 * x.dtype.itemsize, 8 * dtype.itemsize
    bits = to_bits(x).astype(INT64 if 64 in (old, new) else INT32)
    if old > new:
        bits = bits.reshape(*x.shape, 1) >> np.arange(0, old, new, dtype=INT64)
    elif old < new:
        require(x.shape[-1:] == (new // old,), "its last axis does not fill the wider type")
        unsigned = (bits < 0).choose(bits + 2**old, bits)
        places = np.array([1 << place for place in range(0, new, old)], INT64)
        bits = reduce(unsigned * places, "add", [-1]).reshape(*x.shape[:-1])
    if dtype.kind != "f":
        return bits.astype(dtype)
    function = Function.HALF_FROM_BITS if dtype == FLOAT16 else Function.FLOAT_FROM_BITS
    return bits.astype(INT32).apply(function, dtype=dtype)


@visits("QUANTIZE", f"{FLOATS} {QUANTIZED} int32", max_version=6, limits="no 4-bit output")
def visit_quantize_operator(node: Node) -> Value:
    x, dtype = node.input(0), q.dtype_of(node.output)
    require(q.is_quantized(node.output) or (dtype == INT32 != x.dtype), f"its output is {dtype}")
    if x.dtype.kind == "f":
        require(dtype != INT32, "its output is int32")
        return q.quantize(x.astype(FLOAT32), node.output)
    old, new, limits = q.stored_affine(x), q.stored_affine(node.output), np.iinfo(dtype)
    steps = q.rescale(x.astype(INT32) - old.zero_point, float(old.scale) / float(new.scale))
    return (steps + new.zero_point).clip(limits.min, limits.max).astype(dtype)


@visits(
    "DEQUANTIZE",
    f"float16 {QUANTIZED}",
    max_version=10,
    decodes=True,
    limits="int4 and int2 if constant",
)
def visit_dequantize_operator(node: Node) -> Value:
    return q.dequantize(node.input(0))


@visits("FAKE_QUANT", FLOAT, max_version=2, limits="no narrow range, as on the CPU")
def visit_fake_quant_operator(node: Node) -> Value:
    """Rounds to a quantization grid, which is nudged so that it contains zero."""
    options = node.options(FakeQuantOptions)
    require(not options.narrow_range, "its range is narrow")
    require(0 < options.num_bits <= 16, f"it has {options.num_bits} bits")
    least, most = np.float32(options.min), np.float32(options.max)
    require(_SMALLEST_SPAN < options.max - options.min < _LARGEST_SPAN, "its range is invalid")
    steps = np.float32(2**options.num_bits - 1)
    scale = (most - least) / steps
    zero = round_half_away(np.asarray(-least / scale).clip(0, steps))
    low, high = -zero * scale, (steps - zero) * scale
    shifted = larger(node.input(0), low).apply(Function.MINIMUM, high) - low
    return (shifted * (np.float32(1) / scale)).apply(Function.ROUND_HALF_AWAY) * scale + low


@visits("DENSIFY", f"{FLOATS} int8", decodes=True, limits="constant input")
def visit_densify_operator(node: Node) -> Value:
    """Returns its input, since sparse constants are already expanded when the model is read."""
    x = node.input(0)
    require(x.is_constant, "its input is not a constant")
    return x
