"""Visitors for arithmetic on two or more operands, which broadcast."""

import functools
import math
import operator

import numpy as np

from tflite_gl.abi.options import ActivationOptions, AddOptions
from tflite_gl.dispatcher.node import Node
from tflite_gl.dispatcher.table import COMPLEX, FLOAT, FLOATS, MANY, QUANTIZED, visits
from tflite_gl.errors import require, require_fit
from tflite_gl.graph.algebra import fail_if
from tflite_gl.graph.value import Value
from tflite_gl.kernels.logical.functions import Function
from tflite_gl.kernels.logical.tensor import FLOAT32, INT16, INT32, INT64
from tflite_gl.numerics import fixed_point
from tflite_gl.numerics import quantization as q
from tflite_gl.numerics.floats import divide, larger, smaller

_NUMBERS = f"{FLOATS} {QUANTIZED} int32 int64"
_INTEGERS = "int8 uint8 int16 uint16 int32 uint32"


def _operands(node: Node) -> list[Value]:
    """Returns the operands, and refuses a node whose output is declared with another type.

    The CPU kernels of these ops give the output the inputs' type, whatever the model declares.
    """
    operands = node.operands()
    require(node.output.dtype == operands[0].dtype, "its output differs in type from its inputs")
    return operands


def _on_common_scale(a: Value, b: Value, headroom: int) -> tuple[Value, Value, float]:
    """Rescales both operands to one scale, as int32 with `headroom` extra bits.

    Returns them with that common scale, which is twice the larger of their own.
    """
    common = 2 * float(max(q.affine(a).scale, q.affine(b).scale))
    first, second = (
        q.rescale(q.centred(x) << headroom, float(q.affine(x).scale) / common) for x in (a, b)
    )
    return first, second, common


@visits("ADD", _NUMBERS, inputs=2, max_version=6)
@visits("SUB", _NUMBERS, inputs=2, max_version=5)
def visit_add_operator(node: Node) -> Value:
    (a, b), options = _operands(node), node.options(AddOptions)
    activation = options.activation
    combine = operator.add if node.op == "ADD" else operator.sub
    if not q.is_quantized(a):
        return q.activate(combine(a, b), activation)
    output_scale = float(q.affine(node.output).scale)
    shifts = [math.log2(output_scale / float(q.affine(x).scale)) for x in (a, b)]
    powers = [*shifts, math.log2(output_scale)]
    if a.dtype == INT16 and options.pot_scale_int16 and all(_is_whole(p) for p in powers):
        require(0 <= round(min(shifts)) <= round(max(shifts)) < 32, "its scales are out of range")
        a, b = map(fixed_point.rounding_shift, map(q.centred, (a, b)), map(round, shifts))
        return q.saturate(combine(a, b), node.output, activation)
    headroom = 15 if a.dtype == INT16 else 20
    a, b, common = _on_common_scale(a, b, headroom)
    steps = q.rescale(combine(a, b), common / (2**headroom * output_scale))
    return q.saturate(steps, node.output, activation)


def _is_whole(number: float) -> bool:
    return abs(number - round(number)) < 1e-3


@visits("MUL", f"{_NUMBERS} uint32 {COMPLEX}", inputs=2, max_version=8)
def visit_mul_operator(node: Node) -> Value:
    (a, b), activation = node.operands(), node.options(ActivationOptions).activation
    if a.dtype.kind == "c":
        require(activation == q.NO_ACTIVATION, "it has a fused activation")
        return a * b
    if not q.is_quantized(a):
        return q.activate(a * b, activation)
    factor = q.scale_ratio(node.output, a, b)
    return q.saturate(q.rescale(q.centred(a) * q.centred(b), factor), node.output, activation)


def _refuse_zero(divisor: Value) -> None:
    if divisor.dtype.kind != "f":
        fail_if(divisor.equal(0), "division by zero")


@visits("DIV", f"{FLOAT} {QUANTIZED} int32", inputs=2, max_version=2)
def visit_div_operator(node: Node) -> Value:
    (a, b), activation = _operands(node), node.options(ActivationOptions).activation
    if a.dtype in (FLOAT32, INT32):
        _refuse_zero(b)
        return q.activate(divide(a, b), activation)
    divisor = q.centred(b)
    _refuse_zero(divisor)
    factor = float(q.affine(a).scale / (q.affine(b).scale * q.affine(node.output).scale))
    wide, bits = (INT64, 40) if a.dtype == INT16 else (INT32, 23)
    quotient = q.centred(a).astype(wide) * 2**bits / divisor.astype(wide)
    return q.saturate(q.rescale_as_double(quotient, factor / 2**bits), node.output, activation)


@visits("FLOOR_DIV FLOOR_MOD", f"{FLOAT} int8 int16 int32 int64", inputs=2, max_version=3)
def visit_floor_division_operator(node: Node) -> Value:
    a, b = node.operands()
    if node.op == "FLOOR_DIV" or a.dtype != FLOAT32:
        fail_if(b.equal(0), "division by zero")
    rest = a.apply(Function.REMAINDER, b)
    rounded_up = rest.unequal(0) & ((rest < 0) ^ (b < 0))
    if node.op == "FLOOR_MOD":
        return rounded_up.choose(rest + b, rest)
    if a.dtype != FLOAT32:
        return a / b - rounded_up.astype(a.dtype)
    # TFLite divides in double precision, so a quotient just below a whole number does not round up
    # to it.
    exact = divide(a - rest, b).apply(Function.ROUND_HALF_EVEN) - rounded_up.astype(FLOAT32)
    plain = divide(a, b)
    return ((plain.apply(Function.ABS) < 2**21) & plain.unequal(0)).choose(
        exact, plain.apply(Function.FLOOR)
    )


@visits("STABLEHLO_REMAINDER", f"{FLOAT} int32", inputs=2)
def visit_remainder_operator(node: Node) -> Value:
    a, b = node.operands()
    return a.apply(Function.REMAINDER, b)


@visits("ADD_N", f"{FLOAT} int32", inputs=(2, MANY))
def visit_add_n_operator(node: Node) -> Value:
    terms = node.operands()
    require(len({term.shape for term in terms}) == 1, "its inputs differ in shape")
    return functools.reduce(lambda total, x: q.activate(total + x, q.NO_ACTIVATION), terms)


@visits("MAXIMUM MINIMUM", _NUMBERS, inputs=2, max_version=4)
def visit_extremum_operator(node: Node) -> Value:
    a, b = node.operands()
    return larger(a, b) if node.op == "MAXIMUM" else smaller(a, b)


@visits("STABLEHLO_CLAMP", f"{FLOAT} int32", inputs=3)
def visit_clamp_operator(node: Node) -> Value:
    low, x, high = node.operands()
    return x.clip(low, high)


@visits("SQUARED_DIFFERENCE", f"{FLOAT} int8 int32", inputs=2, max_version=2)
def visit_squared_difference_operator(node: Node) -> Value:
    a, b = _operands(node)
    if not q.is_quantized(a):
        difference = a - b
        return difference * difference
    a, b, common = _on_common_scale(a, b, 7)
    difference, factor = a - b, common**2 / (2**14 * float(q.affine(node.output).scale))
    return q.saturate(q.rescale(difference * difference, factor), node.output)


@visits("POW", f"{FLOAT} int32", inputs=2)
def visit_pow_operator(node: Node) -> Value:
    base, exponent = node.operands()
    if base.dtype == FLOAT32:
        known = exponent.data if exponent.size == 1 and exponent.rank <= base.rank else None
        # Converters write squares and GELU's cube this way.
        if known is not None and known.item() in (2, 3):
            return base * base if known.item() == 2 else base * base * base
        return base.apply(Function.POWER, exponent)
    fail_if(exponent < 0, "an integer is raised to a negative power")
    # With an exponent above 31, only the powers of -1, 0 and 1 fit in int32, and they depend only
    # on the exponent's parity.
    exponent = (exponent > 31).choose((exponent & 1) + 30, exponent)
    result = node.builder.constant(1, INT32)
    for bit in range(5):
        result = (exponent & (1 << bit)).unequal(0).choose(result * base, result)
        base = base * base
    return result


@visits("ATAN2", FLOAT, inputs=2)
def visit_atan2_operator(node: Node) -> Value:
    y, x = node.operands()
    require_fit(y.shape == x.shape, "its inputs differ in shape, and the op does not broadcast")
    return y.apply(Function.ANGLE_OF, x)


@visits("BITWISE_XOR RIGHT_SHIFT", _INTEGERS, inputs=2)
@visits("STABLEHLO_SHIFT_LEFT", "int8 int16 int32", inputs=2)
def visit_bitwise_operator(node: Node) -> Value:
    a, b = node.operands()
    if node.op == "RIGHT_SHIFT":
        return a >> b.clip(0, np.iinfo(a.dtype).bits - 1)
    return a ^ b if node.op == "BITWISE_XOR" else a << b
