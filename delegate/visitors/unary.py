"""Visitors for mathematical functions of one operand."""

import numpy as np

from tflite_gl.dispatcher.node import Node
from tflite_gl.dispatcher.table import FLOAT, FLOATS, visits
from tflite_gl.graph.algebra import fail_if
from tflite_gl.graph.value import Value
from tflite_gl.kernels.logical.functions import Function
from tflite_gl.kernels.logical.tensor import FLOAT32, INT16, INT32
from tflite_gl.numerics import fixed_point
from tflite_gl.numerics import quantization as q
from tflite_gl.numerics.floats import divide

_FUNCTIONS = {
    "CEIL": Function.CEIL,
    "COS": Function.COSINE,
    "FLOOR": Function.FLOOR,
    "ROUND": Function.ROUND_HALF_EVEN,
    "SIN": Function.SINE,
    "STABLEHLO_CBRT": Function.CUBE_ROOT,
}


@visits("CEIL FLOOR ROUND", FLOATS)
@visits("STABLEHLO_CBRT", FLOAT)
@visits("SIN COS", FLOATS, max_version=2)
def visit_unary_operator(node: Node) -> Value:
    return node.input(0).apply(_FUNCTIONS[node.op])


@visits("NEG", f"{FLOATS} int8 int16 int32 int64")
def visit_neg_operator(node: Node) -> Value:
    """Negates its input. Like TFLite's kernel, it ignores quantization, and integers wrap."""
    return -node.input(0)


@visits("SQUARE", FLOAT)
def visit_square_operator(node: Node) -> Value:
    x = node.input(0)
    return x * x


@visits("SIGN", f"{FLOAT} int32", max_version=2)
def visit_sign_operator(node: Node) -> Value:
    x = node.input(0)
    return (x > 0).choose(1, (x < 0).choose(-1, x))


@visits("ABS", f"{FLOAT} int8 int16 int32", max_version=5)
def visit_abs_operator(node: Node) -> Value:
    x = node.input(0)
    if not q.is_quantized(x):
        return x.apply(Function.ABS)
    factor = q.scale_ratio(node.output, x)
    return q.saturate(q.rescale(q.centred(x).apply(Function.ABS), factor), node.output)


@visits("EXP", f"{FLOAT} int8 int16", max_version=2)
def visit_exp_operator(node: Node) -> Value:
    x = node.input(0)
    if x.dtype == FLOAT32:
        return x.apply(Function.EXPONENTIAL_EXACTLY)
    return q.tabulate(x, node.output, lambda v: np.exp(v.astype(float)))


@visits("LOG", f"{FLOAT} int8 int16", max_version=2)
def visit_log_operator(node: Node) -> Value:
    x = node.input(0)
    if x.dtype == FLOAT32:
        return x.apply(Function.LOGARITHM_EXACTLY)
    scale, zero_point = q.affine(node.output)
    lowest = np.float32(np.iinfo(x.dtype).min - zero_point) * scale
    return q.tabulate(x, node.output, lambda v: np.where(v > 0, np.log(v.astype(float)), lowest))


@visits("SQRT", f"{FLOAT} int8 int16", max_version=2)
def visit_sqrt_operator(node: Node) -> Value:
    x = node.input(0)
    if x.dtype == FLOAT32:
        return x.apply(Function.SQUARE_ROOT)
    fail_if(q.centred(x) < 0, "the square root of a negative value")
    roots = q.dequantize(q.every_value(x)).clip(0, np.inf).apply(Function.SQUARE_ROOT)
    steps = divide(roots, q.affine(node.output).scale).clip(0, 2**20).astype(INT32)
    return q.apply_table(x, q.saturate(steps, node.output))


@visits("RSQRT", f"{FLOAT} int8 int16", max_version=3)
def visit_rsqrt_operator(node: Node) -> Value:
    x = node.input(0)
    if x.dtype == FLOAT32:
        return x.apply(Function.INVERSE_ROOT)
    fail_if(q.centred(x) < 0, "the square root of a negative value")
    scale = q.affine(node.output).scale
    if x.dtype == INT16:
        largest, one = np.float32(32767) * scale, np.float32(1)
        return q.tabulate(x, node.output, lambda v: np.where(v > 0, one / np.sqrt(v), largest))
    steps = q.centred(q.every_value(x))
    multiplier, shift = fixed_point.inverse_root(steps)
    roots = node.builder.constant(1, INT32).apply(Function.RESCALE, multiplier, shift + 20)
    scaled = q.rescale(roots, 2**-20 / float(np.sqrt(q.affine(x).scale) * scale))
    return q.apply_table(x, q.saturate(steps.equal(0).choose(255, scaled), node.output))
