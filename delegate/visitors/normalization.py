"""Visitors for softmax and the other normalizations along the last axis."""

import math

import numpy as np

from tflite_gl.abi.model import TensorInfo
from tflite_gl.abi.options import ActivationOptions, LocalResponseOptions, SoftmaxOptions
from tflite_gl.dispatcher.node import Node
from tflite_gl.dispatcher.table import FLOAT, FLOATS, QUANTIZED, visits
from tflite_gl.errors import require, require_fit
from tflite_gl.graph.algebra import reduce
from tflite_gl.graph.movement import look_up, swap_last
from tflite_gl.graph.value import Value
from tflite_gl.kernels.logical.functions import Function
from tflite_gl.kernels.logical.tensor import FLOAT32, INT8, INT16, INT32, INT64
from tflite_gl.numerics import fixed_point
from tflite_gl.numerics import quantization as q
from tflite_gl.numerics.attention import softmax
from tflite_gl.numerics.floats import divide
from tflite_gl.numerics.windows import SAME, pool, sliding_window

_SUM_INTEGER_BITS = 12


def _rows(node: Node) -> Value:
    x = node.input(0)
    require(x.rank > 0, "its input is a scalar")
    return x


def _peak(x: Value) -> Value:
    return reduce(x, "maximum", [-1])


@visits("SOFTMAX", f"{FLOATS} {QUANTIZED}", max_version=4)
def visit_softmax_operator(node: Node) -> Value:
    x, beta = _rows(node), float(node.options(SoftmaxOptions).beta)
    if x.dtype == INT16:
        return _softmax_int16(x, beta)
    if x.dtype.kind != "f":
        return _softmax_8_bit(x, beta, node.output)
    return softmax(x.astype(FLOAT32), beta).astype(x.dtype)


def _exponentials(x: Value, beta: float) -> Value:
    """Returns a Q0.31 table of exp(-beta * scale * n), where n is a row's maximum minus a value."""
    factor = min(beta * float(q.affine(x).scale) * 2**26, 2**30 - 1)
    require(factor > 1, "its beta is too small")
    distance = x.builder.constant(np.arange(256), INT32)
    farthest = 31 * 2**26 >> int(q.split_factor(factor)[1])
    scaled = q.rescale(-distance.apply(Function.MINIMUM, farthest), factor)
    return (distance > farthest).choose(0, fixed_point.exp_of_negative(scaled, 5))


def _softmax_8_bit(x: Value, beta: float, output: TensorInfo) -> Value:
    limits = np.iinfo(q.dtype_of(output))
    require(limits.bits <= 16, f"its output is {output.type_name}")
    table, peak = _exponentials(x, beta), _peak(x).astype(INT32)
    total = _total(table, peak - x.astype(INT32))
    fraction, zeros = fixed_point.reciprocal(total)
    probabilities = fixed_point.product(look_up(table, peak - x.astype(INT32)), fraction)
    dropped = (_SUM_INTEGER_BITS + 31 - limits.bits) - zeros
    steps = (dropped > 31).choose(0, fixed_point.rounding_shift(probabilities, dropped.clip(0, 31)))
    return (steps + limits.min).clip(limits.min, limits.max).astype(q.dtype_of(output))


def _total(table: Value, distance: Value) -> Value:
    """Returns each row's sum of exponentials as Q12.19. It saturates where TFLite's overflows."""
    terms = look_up(fixed_point.rounding_shift(table, _SUM_INTEGER_BITS), distance)
    if distance.shape[-1] < 2**_SUM_INTEGER_BITS:
        return reduce(terms, "add", [-1])
    return reduce(terms.astype(INT64), "add", [-1]).apply(Function.MINIMUM, 2**31 - 1).astype(INT32)


def _softmax_int16(x: Value, beta: float) -> Value:
    def table(function: np.ufunc, start: float, length: float) -> Value:
        span = np.array([start, start + length], float)
        output_span = np.array([-32768, 32767]) * 2 / 65535
        return x.builder.constant(q.interpolated_table(function, span, output_span), INT32)

    require(beta > 0, "its beta is not positive")
    factor = float(q.affine(x).scale * np.float32(beta)) / (10 / 65535)
    scaled = q.rescale(x.astype(INT32) - _peak(x).astype(INT32), factor)
    weights = look_up(table(np.exp, -10, 10), scaled + 65535)
    total = (
        reduce(weights.astype(INT64), "add", [-1]).apply(Function.MINIMUM, 2**31 - 1).astype(INT32)
    )
    zeros = total.apply(Function.LEADING_ZEROS)
    mantissa = (((total << (zeros - 1)) >> 13) + 1) >> 1
    inverse = look_up(table(np.reciprocal, 1, 1), mantissa - 65536)
    probabilities = (((weights * inverse) >> (30 - zeros)) + 1) >> 1
    return probabilities.clip(0, 32767).astype(INT16)


@visits("LOG_SOFTMAX", f"{FLOAT} int8 uint8", max_version=2)
def visit_log_softmax_operator(node: Node) -> Value:
    x = _rows(node)
    if x.dtype == FLOAT32:
        peak = _peak(x)
        return (
            x
            - peak
            - reduce((x - peak).apply(Function.EXPONENTIAL), "add", [-1]).apply(Function.LOGARITHM)
        )

    # Logarithms are in units of 1/4096 of an output step.
    unit = 4096 / float(q.affine(node.output).scale)
    require(unit <= 2**20, "its output scale is too small")
    peak, constant = _peak(x).astype(INT32), node.builder.constant
    total = _total(_exponentials(x, 1), peak - x.astype(INT32))
    zeros = total.apply(Function.LEADING_ZEROS)
    mantissas = constant(np.rint(np.log1p((np.arange(1024) + 0.5) / 1024) * unit), INT32)
    log_total = look_up(mantissas, ((total << zeros) >> 21) & 1023)
    log_total = log_total + (_SUM_INTEGER_BITS - zeros) * round(math.log(2) * unit)
    drops = np.minimum(np.rint(np.arange(256) * float(q.affine(x).scale) * unit), 2**30)
    below_zero = look_up(constant(drops, INT32), peak - x.astype(INT32)) + log_total
    return q.saturate(-fixed_point.rounding_shift(below_zero, 12), node.output)


@visits("L2_NORMALIZATION", f"{FLOAT} int8 uint8", max_version=2)
def visit_l2_normalization_operator(node: Node) -> Value:
    x = _rows(node)
    require(
        node.options(ActivationOptions).activation == q.NO_ACTIVATION, "it has a fused activation"
    )
    if x.dtype == FLOAT32:
        length = reduce(x * x, "add", [-1]).apply(Function.SQUARE_ROOT)
        return divide(x, length.clip(1e-6, np.inf))
    steps = q.centred(x)
    multiplier, shift = fixed_point.inverse_root(reduce(steps * steps, "add", [-1]))
    if x.dtype == INT8:
        return q.saturate(steps.apply(Function.RESCALE, multiplier, shift + 7), node.output)
    return q.saturate((steps * 128).apply(Function.RESCALE, multiplier, shift), node.output)


@visits("LOCAL_RESPONSE_NORMALIZATION", FLOAT)
def visit_local_response_normalization_operator(node: Node) -> Value:
    x, options = _rows(node), node.options(LocalResponseOptions)
    rows, channels = x.tensor.rows, x.shape[-1]
    require_fit(x.rank == 4, "it needs a 4-D input")
    require(options.radius >= 0, "its radius is negative")
    width = 2 * min(options.radius, channels) + 1
    window = sliding_window(SAME, (1, channels), (1, width), (1, 1))
    squares = swap_last((x * x).reshape(1, 1, rows, channels))
    sums = swap_last(pool(squares, window, "add")).reshape(*x.shape)
    return x * (sums * options.alpha + options.bias).apply(Function.POWER, -options.beta)
