"""Computes transcendental functions in fixed point, step for step like the reference kernels.

They work on int32 values that hold numbers of `bits` bits, 16 or 32. On constants they fold, and
so they also build the tables.
"""

import math

from tflite_gl.graph.value import Value
from tflite_gl.kernels.logical.functions import Function


def _fraction(real: float, bits: int, integer_bits: int = 0) -> int:
    return min(round(real * (1 << (bits - 1 - integer_bits))), (1 << (bits - 1)) - 1)


def product(a: Value, b: Value | int, bits: int = 32) -> Value:
    """Multiplies two fixed-point numbers, by taking the rounded high half of 2 * a * b.

    The result has as many integer bits as the two operands together.
    """
    return a.apply(Function.HIGH_MULTIPLY, b) if bits == 32 else (a * b + 2**14) >> 15


def rounding_shift(x: Value, count: Value | int) -> Value:
    return x.apply(Function.ROUNDING_SHIFT, count)


def saturating_shift(x: Value, count: int, bits: int = 32) -> Value:
    """Returns x * 2^count, saturated to the range of `bits` bits."""
    limit = 1 << (bits - 1 - count)
    return (x >= limit).choose(2 ** (bits - 1) - 1, x.clip(-limit, limit) << count)


def exp_of_negative(x: Value, integer_bits: int, bits: int = 32) -> Value:
    """Returns exp(x) for x <= 0, in fixed point with no integer bits (Q0.31 or Q0.15).

    A Taylor series covers x modulo 1/4, and each higher bit of x multiplies the result by a
    constant.
    """
    one, quarter = 2 ** (bits - 1) - 1, 2 ** (bits - 3 - integer_bits)
    last_quarter = (x & (quarter - 1)) - quarter
    near = (last_quarter << integer_bits) + _fraction(1 / 8, bits)
    square = product(near, near, bits)
    higher = rounding_shift(product(square, square, bits), 2) + product(square, near, bits)
    series = near + rounding_shift(product(higher, _fraction(1 / 3, bits), bits) + square, 1)
    centre = _fraction(math.exp(-1 / 8), bits)
    result = (product(series, centre, bits) + centre).apply(Function.MINIMUM, one)
    quarters = last_quarter - x
    for power in range(-2, min(integer_bits, 5)):
        scaled = product(result, _fraction(math.exp(-(2.0**power)), bits), bits)
        result = (quarters & (quarter << (power + 2))).unequal(0).choose(scaled, result)
    if integer_bits > 5:
        result = (x < -128 * quarter).choose(0, result)
    return x.equal(0).choose(one, result)


def _two_over_one_plus(x: Value, bits: int) -> Value:
    """Returns 2 / (1 + x) with two integer bits, for x in [0, 1), by Newton's method."""
    half_sum = (x >> 1) + 2 ** (bits - 2)
    estimate = product(half_sum, _fraction(-32 / 17, bits, 2), bits) + _fraction(48 / 17, bits, 2)
    for _ in range(3):
        error = 2 ** (bits - 3) - product(half_sum, estimate, bits)
        estimate = estimate + saturating_shift(product(estimate, error, bits), 2, bits)
    return estimate


def reciprocal(x: Value) -> tuple[Value, Value]:
    """Returns f and n with 1 / x = f * 2^(n - 31), for x > 0. n counts the leading zeros of x."""
    zeros = x.apply(Function.LEADING_ZEROS)
    return saturating_shift(_two_over_one_plus((x << zeros) & (2**31 - 1), 32), 1), zeros


def logistic16(x: Value) -> Value:
    """Computes the logistic function. The input is Q3.12, and the output Q0.15."""
    decay = exp_of_negative(-x.apply(Function.ABS), 3, 16)
    upper = saturating_shift(_two_over_one_plus(decay, 16), 1, 16)
    return x.equal(0).choose(2**14, (x > 0).choose(upper, 32767 - upper))


def tanh16(x: Value, integer_bits: int) -> Value:
    decay = exp_of_negative(-x.apply(Function.ABS), integer_bits + 1, 16)
    return saturating_shift(_two_over_one_plus(decay, 16) - 2**13, 2, 16) * x.apply(Function.SIGN)


def inverse_root(x: Value) -> tuple[Value, Value]:
    """Returns 1 / sqrt(x) as a fixed-point multiplier and a shift, which stand for 1 if x <= 1."""
    pairs = ((x.apply(Function.LEADING_ZEROS) - 1) >> 1) - 1
    normal = (pairs < 0).choose(x >> 2, x << (pairs * 2))
    half_input = rounding_shift(normal >> 1, 1)
    estimate = x.builder.constant(2**28, x.dtype)
    for _ in range(5):
        cube = saturating_shift(product(product(estimate, estimate), estimate), 6)
        estimate = saturating_shift(product(estimate, 3 * 2**27) - product(half_input, cube), 3)
    multiplier, shift = product(estimate, _fraction(math.sqrt(0.5), 32)), pairs - 11
    multiplier, shift = (
        multiplier << shift.apply(Function.MAXIMUM, 0),
        shift.apply(Function.MINIMUM, 0),
    )
    return (x <= 1).choose(2**31 - 1, multiplier), (x <= 1).choose(0, shift)
