"""Visitors for activations."""

import math

import numpy as np

from tflite_gl.abi.model import TensorInfo
from tflite_gl.abi.options import GeluOptions, LeakyReluOptions
from tflite_gl.dispatcher.node import Node
from tflite_gl.dispatcher.table import FLOAT, FLOATS, QUANTIZED, visits
from tflite_gl.errors import require
from tflite_gl.graph.value import Value
from tflite_gl.kernels.logical.functions import Function
from tflite_gl.kernels.logical.tensor import FLOAT32, INT16, INT64, Array
from tflite_gl.numerics import fixed_point
from tflite_gl.numerics import quantization as q
from tflite_gl.numerics.activations import GELU_CUBIC, GELU_SLOPE, gelu

_RELU_RANGES = {
    "RELU": (0.0, math.inf),
    "RELU6": (0.0, 6.0),
    "RELU_N1_TO_1": (-1.0, 1.0),
    "RELU_0_TO_1": (0.0, 1.0),
}


@visits("RELU RELU6", f"{FLOAT} {QUANTIZED}", max_version=3)
@visits("RELU_N1_TO_1 RELU_0_TO_1", f"{FLOAT} int8 uint8")
def visit_relu_operator(node: Node) -> Value:
    x, bounds = node.input(0), _RELU_RANGES[node.op]
    if x.dtype == FLOAT32:
        return x.clip(*bounds)
    steps = q.rescale(q.centred(x), q.scale_ratio(node.output, x))
    stored = steps + q.affine(node.output).zero_point
    return stored.clip(*q.stored_range(node.output, *bounds)).astype(x.dtype)


@visits("LEAKY_RELU", f"{FLOAT} {QUANTIZED}", max_version=2)
def visit_leaky_relu_operator(node: Node) -> Value:
    x, alpha = node.input(0), node.options(LeakyReluOptions).alpha
    if x.dtype == FLOAT32:
        return x.apply(Function.LEAK, alpha)
    factor, steps = q.scale_ratio(node.output, x), q.centred(x)
    negative = q.rescale(steps, factor * abs(alpha)) * (-1 if alpha < 0 else 1)
    positive = q.rescale(steps, factor)
    return q.saturate((steps < 0).choose(negative, positive), node.output)


@visits("PRELU", f"{FLOAT} {QUANTIZED}", inputs=2)
def visit_prelu_operator(node: Node) -> Value:
    x, alpha = node.inputs
    alpha.read_as(x.shape)
    require((x.dtype == FLOAT32) == (alpha.dtype == FLOAT32), "its inputs differ in type")
    require(node.output.dtype == x.dtype, "its output differs in type from its input")
    if x.dtype == FLOAT32:
        return x.apply(Function.LEAK, alpha)
    factor, steps = q.scale_ratio(node.output, x), q.centred(x)
    negative = q.rescale(steps * q.centred(alpha), q.scale_ratio(node.output, x, alpha))
    positive = q.rescale(steps, factor)
    return q.saturate((steps < 0).choose(negative, positive), node.output)


@visits("ELU", f"{FLOAT} int8")
def visit_elu_operator(node: Node) -> Value:
    x = node.input(0)
    if x.dtype == FLOAT32:
        return (x < 0).choose(x.apply(Function.EXPONENTIAL_LESS_ONE), x)
    return q.tabulate(x, node.output, lambda v: np.where(v < 0, np.expm1(v.astype(float)), v))


@visits("GELU", f"{FLOATS} {QUANTIZED}", max_version=3)
def visit_gelu_operator(node: Node) -> Value:
    x, approximate = node.input(0), node.options(GeluOptions).approximate
    if x.dtype.kind != "f":
        return q.tabulate(x, node.output, _gelu_by_tanh if approximate else _gelu)
    return gelu(x.astype(FLOAT32), by_tanh=approximate).astype(x.dtype)


def _gelu(x: Array) -> Array:
    return np.array([0.5 * v * math.erfc(-v / math.sqrt(2)) for v in x.tolist()])


def _gelu_by_tanh(x: Array) -> Array:
    x = x.astype(float)
    return np.asarray(0.5 * x * (1 + np.tanh(GELU_SLOPE * (x + GELU_CUBIC * x**3))))


@visits("LOGISTIC TANH", f"{FLOATS} {QUANTIZED}", max_version=3)
def visit_sigmoid_operator(node: Node) -> Value:
    x, is_tanh = node.input(0), node.op == "TANH"
    if x.dtype.kind == "f":
        return x.apply(Function.HYPERBOLIC_TANGENT if is_tanh else Function.LOGISTIC)
    if x.dtype == INT16:
        require(abs(math.log2(q.affine(node.output).scale) + 15) < 1e-3, "its scale is not 2^-15")
        table = _sigmoid_table(float(q.affine(x).scale), is_tanh=is_tanh)
        return q.apply_table(x, node.builder.constant(table, INT16))
    return q.tabulate(
        x, node.output, (lambda v: np.tanh(v.astype(float))) if is_tanh else _logistic
    )


def _logistic(x: Array) -> Array:
    one = np.float32(1)
    return np.asarray(one / (one + np.exp(-x.astype(float)).astype(np.float32)))


def _sigmoid_table(scale: float, *, is_tanh: bool) -> Array:
    """Returns TFLite's logistic or tanh of every int16 value.

    TFLite interpolates both linearly from samples of the logistic function that are 1/24 apart.
    """
    shift = max(math.floor(math.log2(32767 / 2 / (scale * 4096 * 3))) + 1, 0)
    multiplier = int(scale * 4096 * 3 * 2**shift)
    position = (np.arange(-32768, 32768, dtype=INT64) * multiplier + ((1 << shift) >> 1)) >> shift
    knots = np.arange(256) / 24
    samples = np.rint(65536 / (1 + np.exp(-knots)) + _interpolation_bias(knots))
    samples[-1] = 65535
    at = np.abs(position) / (256 if is_tanh else 512)
    upper = np.where(at >= 255, 65535 if is_tanh else 65534, np.interp(at, np.arange(256), samples))
    if is_tanh:
        return np.asarray(np.sign(position) * np.floor(upper - 32768 + 0.5))
    half = np.floor(upper / 2 + 0.5)
    return np.where(position >= 0, half, 32768 - half)


def _interpolation_bias(knots: Array) -> Array:
    """Returns half of the largest interpolation error near each sample, in units of 2^-16."""
    value = 1 / (1 + np.exp(-knots))
    return np.asarray(65536 * value * (1 - value) * (2 * value - 1) / (24**2 * 16))


@visits("HARD_SWISH", f"{FLOAT} int8 uint8")
def visit_hard_swish_operator(node: Node) -> Value:
    x = node.input(0)
    if x.dtype == FLOAT32:
        return x.apply(Function.HARD_SWISH)
    return q.apply_table(x, _hard_swish_in_16_bits(q.every_value(x), node.output))


def _hard_swish_in_16_bits(x: Value, output: TensorInfo) -> Value:
    """Computes a quantized HARD_SWISH in 16-bit fixed point, as TFLite's kernel does."""

    def factor(real: np.float32) -> tuple[int, int]:
        multiplier, shift = q.split_factor(real)
        return min((int(multiplier) + 2**15) >> 16, 32767), int(shift)

    fine_scale, fine = q.affine(x).scale / np.float32(128), q.centred(x) * 128
    output_multiplier, output_shift = factor(fine_scale / q.affine(output).scale)
    gate_multiplier, gate_shift = factor(fine_scale / np.float32(3 / 32768))
    require(output_shift <= 0 and gate_shift <= 15, "its scales are too far apart")
    gate = fixed_point.saturating_shift(fine, max(gate_shift - 1, 0), 16)
    gate = fixed_point.product(gate, gate_multiplier, 16)
    if gate_shift > 0:
        gate = fixed_point.saturating_shift(gate, 1, 16)
    gate = (fixed_point.rounding_shift(gate, max(-gate_shift, 0)) + 2**15) >> 1
    gated = gate * fixed_point.product(fine, output_multiplier, 16) / 2**15
    return q.saturate(fixed_point.rounding_shift(gated, -output_shift), output)
