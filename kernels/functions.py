"""NumPy twins of the GLSL library's functions, for folding constants at prepare time.

A function that is not here still works: its node runs as a shader even on constants.
"""

from collections.abc import Callable

import numpy as np

from tflite_gl.kernels.tensor import Array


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
    half = (1 << count.astype(np.int64)) >> 1
    return np.asarray(np.sign(a) * ((np.abs(a.astype(np.int64)) + half) >> count))


def _rescale(a: Array, multiplier: Array, shift: Array) -> Array:
    product = _high_multiply(a << np.maximum(shift, 0), multiplier)
    return _rounding_shift(product, np.maximum(-shift, 0))


def round_half_away(a: Array) -> Array:
    """C's `round`."""
    whole = np.trunc(a)
    return np.asarray(whole + np.sign(a) * (np.abs(a - whole) >= 0.5))


FOLDS: dict[str, Callable[..., Array]] = {
    **dict.fromkeys(("to_float", "to_int", "to_uint", "to_long"), np.asarray),
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "divide": _divide,
    "divide_exactly": _divide,
    "remainder": np.fmod,
    "negate": np.negative,
    "abs": np.abs,
    "sign": np.sign,
    "minimum": np.fmin,
    "maximum": np.fmax,
    "clip": lambda a, low, high: np.minimum(np.maximum(a, low), high),
    "floor": np.floor,
    "ceil": np.ceil,
    "round_half_even": np.rint,
    "round_half_away": round_half_away,
    "square_root": np.sqrt,
    "where": np.where,
    "is_equal": np.equal,
    "is_unequal": np.not_equal,
    "is_less": np.less,
    "is_at_most": np.less_equal,
    "is_nan": np.isnan,
    "bit_and": np.bitwise_and,
    "bit_or": _bit_or,
    "bit_xor": np.bitwise_xor,
    "shift_left": np.left_shift,
    "shift_right": lambda a, count: a >> np.clip(count, 0, 63 if a.itemsize == 8 else 31),
    "leading_zeros": lambda a: 32 - np.frexp(a.astype(np.uint32).astype(np.float64))[1],
    "high_multiply": _high_multiply,
    "rounding_shift": _rounding_shift,
    "rescale": _rescale,
}
