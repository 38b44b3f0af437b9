"""The functions that an expression may call, and their NumPy versions for folding constants.

A function with no NumPy version still works: its node runs as a shader even on constants.
"""

from collections.abc import Callable
from enum import Enum

import numpy as np

from tflite_gl.kernels.logical.tensor import Array


class Function(Enum):
    """An elementwise function that an expression can call.

    Each member's value is the name of a function in shaders/library, or of a GLSL built-in.
    """

    TO_FLOAT = "to_float"
    TO_INT = "to_int"
    TO_UINT = "to_uint"
    TO_LONG = "to_long"
    FLOAT_TO_BITS = "float_to_bits"
    FLOAT_FROM_BITS = "float_from_bits"
    HALF_TO_BITS = "half_to_bits"
    HALF_FROM_BITS = "half_from_bits"

    ADD = "add"
    SUBTRACT = "subtract"
    MULTIPLY = "multiply"
    DIVIDE = "divide"
    DIVIDE_EXACTLY = "divide_exactly"
    REMAINDER = "remainder"
    NEGATE = "negate"
    ABS = "abs"
    SIGN = "sign"
    MINIMUM = "minimum"
    MAXIMUM = "maximum"
    FIRST_IF_LESS = "first_if_less"
    FIRST_IF_GREATER = "first_if_greater"
    CLIP = "clip"

    FLOOR = "floor"
    CEIL = "ceil"
    ROUND_HALF_EVEN = "round_half_even"
    ROUND_HALF_AWAY = "round_half_away"

    WHERE = "where"
    IS_EQUAL = "is_equal"
    IS_UNEQUAL = "is_unequal"
    IS_LESS = "is_less"
    IS_AT_MOST = "is_at_most"
    IS_NAN = "is_nan"

    BIT_AND = "bit_and"
    BIT_OR = "bit_or"
    BIT_XOR = "bit_xor"
    SHIFT_LEFT = "shift_left"
    SHIFT_RIGHT = "shift_right"
    LEADING_ZEROS = "leading_zeros"

    HIGH_MULTIPLY = "high_multiply"
    ROUNDING_SHIFT = "rounding_shift"
    RESCALE = "rescale"
    RESCALE_WIDE = "rescale_wide"
    RESCALE_SMALL = "rescale_small"
    RESCALE_POSITIVE = "rescale_positive"
    RESCALE_POSITIVE_WIDE = "rescale_positive_wide"
    RESCALE_AS_DOUBLE = "rescale_as_double"

    SQUARE_ROOT = "square_root"
    INVERSE_ROOT = "inverse_root"
    HYPOTENUSE = "hypotenuse"
    CUBE_ROOT = "cube_root"
    EXPONENTIAL = "exponential"
    EXPONENTIAL_LESS_ONE = "exponential_less_one"
    LOGARITHM = "logarithm"
    EXPONENTIAL_EXACTLY = "exponential_exactly"
    LOGARITHM_EXACTLY = "logarithm_exactly"
    POWER = "power"
    SINE = "sine"
    COSINE = "cosine"
    ANGLE_OF = "angle_of"

    COMPLEX_OF = "complex_of"
    REAL_PART = "real_part"
    IMAGINARY_PART = "imaginary_part"
    CONJUGATE = "conjugate"

    LEAK = "leak"
    LOGISTIC = "logistic"
    HYPERBOLIC_TANGENT = "hyperbolic_tangent"
    HARD_SWISH = "hard_swish"
    NORMAL_CDF = "normal_cdf"


def _divide(a: Array, b: Array) -> Array:
    if a.dtype.kind == "f":
        return np.asarray(a / b)
    return np.asarray((a - np.fmod(a, b)) // b)


def _bit_or(a: Array, b: Array) -> Array:
    bits = f"u{a.dtype.itemsize}"
    return np.asarray(a.view(bits) | b.view(bits)).view(a.dtype)


def _high_multiply(a: Array, b: Array) -> Array:
    return np.asarray((a.astype(np.int64) * b.astype(np.int64) + 2**30) >> 31)


def _rounding_shift(a: Array, count: Array) -> Array:
    half = (np.int64(1) << count.astype(np.int64)) >> 1
    return np.asarray(np.sign(a) * ((np.abs(a.astype(np.int64)) + half) >> count))


def _rescale(a: Array, multiplier: Array, shift: Array) -> Array:
    product = _high_multiply(a << np.maximum(shift, 0), multiplier)
    return _rounding_shift(product, np.maximum(-shift, 0))


def round_half_away(a: Array) -> Array:
    """Rounds to the nearest integer, with ties away from zero, as C's `round` does."""
    whole = np.trunc(a)
    return np.asarray(whole + np.sign(a) * (np.abs(a - whole) >= 0.5))


FOLDS: dict[Function, Callable[..., Array]] = {
    **dict.fromkeys(
        (Function.TO_FLOAT, Function.TO_INT, Function.TO_UINT, Function.TO_LONG), np.asarray
    ),
    Function.ADD: np.add,
    Function.SUBTRACT: np.subtract,
    Function.MULTIPLY: np.multiply,
    Function.DIVIDE: _divide,
    Function.DIVIDE_EXACTLY: _divide,
    Function.REMAINDER: np.fmod,
    Function.NEGATE: np.negative,
    Function.ABS: np.abs,
    Function.SIGN: np.sign,
    Function.MINIMUM: np.fmin,
    Function.MAXIMUM: np.fmax,
    Function.FIRST_IF_LESS: lambda a, b: np.asarray(np.where(a < b, a, b)),
    Function.FIRST_IF_GREATER: lambda a, b: np.asarray(np.where(a > b, a, b)),
    Function.CLIP: lambda a, low, high: np.minimum(np.maximum(a, low), high),
    Function.FLOOR: np.floor,
    Function.CEIL: np.ceil,
    Function.ROUND_HALF_EVEN: np.rint,
    Function.ROUND_HALF_AWAY: round_half_away,
    Function.SQUARE_ROOT: np.sqrt,
    Function.WHERE: np.where,
    Function.IS_EQUAL: np.equal,
    Function.IS_UNEQUAL: np.not_equal,
    Function.IS_LESS: np.less,
    Function.IS_AT_MOST: np.less_equal,
    Function.IS_NAN: np.isnan,
    Function.BIT_AND: np.bitwise_and,
    Function.BIT_OR: _bit_or,
    Function.BIT_XOR: np.bitwise_xor,
    Function.SHIFT_LEFT: np.left_shift,
    Function.SHIFT_RIGHT: lambda a, count: a >> np.clip(count, 0, 63 if a.itemsize == 8 else 31),
    Function.LEADING_ZEROS: lambda a: 32 - np.frexp(a.astype(np.uint32).astype(np.float64))[1],
    Function.HIGH_MULTIPLY: _high_multiply,
    Function.ROUNDING_SHIFT: _rounding_shift,
    Function.RESCALE: _rescale,
}


TRIP_COUNTS: dict[Function, int] = {
    Function.DIVIDE: 64,
    Function.REMAINDER: 64,
}
"""The most loop iterations in one call of a function. DIVIDE loops only for int64."""
