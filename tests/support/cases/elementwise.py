"""Test cases for elementwise ops."""

import operator

import numpy as np

from kit.data import QUANTIZED, gelu, tensor, values, wider
from kit.models import T, result, single
from support.cases.registry import SHAPE, Case, case, fractions, small_bounds


@case("ADD SUB MUL SQUARED_DIFFERENCE MAXIMUM MINIMUM")
def _arithmetic(op, dtype):
    bounds = (-(2**31), 2**31) if dtype == "int64" else small_bounds(dtype)
    bounds = (-20000, 20000) if (op, dtype) == ("SQUARED_DIFFERENCE", "int32") else bounds
    a, b = tensor(SHAPE, dtype, *bounds), tensor((3, 1, 6), dtype, *bounds)
    functions = {"ADD": np.add, "SUB": np.subtract, "MAXIMUM": np.maximum, "MINIMUM": np.minimum}
    plain = functions.get(op, np.multiply)(a.data, b.data) if a.scale is None else None
    if op in ("MAXIMUM", "MINIMUM"):
        return Case(single(op, a, b), plain)
    b.scale = b.scale and b.scale * 0.71
    return Case(single(op, a, b, out=wider(a, 1.37 if op in functions else 6.1)), plain)


@case("DIV FLOOR_DIV FLOOR_MOD STABLEHLO_REMAINDER")
def _division(op, dtype):
    a, b = tensor(SHAPE, dtype, -100 if dtype != "uint8" else 0), tensor((5, 1), dtype)
    b.data[...] = np.array([[3], [90], [7], [-50], [-1]]).astype(b.dtype)
    if op == "DIV":
        # The reference kernel shifts by more than 31 bits for a quotient this near to zero.
        a.data[np.abs(a.data.astype(float) - a.zero) < 8] = 100
        return Case(
            single(op, a, b, out=wider(a, 1 if dtype != "int16" else 900)), steps=bool(a.scale)
        )
    a.scale = b.scale = None
    function = {"FLOOR_DIV": np.floor_divide, "FLOOR_MOD": np.mod}.get(op, np.fmod)
    return Case(single(op, a, b, custom=_unless_builtin(op)), function(a.data, b.data))


def _unless_builtin(op):
    """Returns custom options for an op that no runtime loads, so that it runs as a custom op."""
    return b"" if op.startswith("STABLEHLO") and op != "STABLEHLO_SHIFT_LEFT" else None


@case("STABLEHLO_CLAMP")
def _clamp(op, dtype):
    low, x, high = (T(values(SHAPE, dtype, a, b)) for a, b in ((-9, -1), (-12, 12), (1, 9)))
    return Case(single(op, low, x, high, custom=b""), np.clip(x.data, low.data, high.data))


@case("ADD_N")
def _add_n(op, dtype):
    return Case(single(op, *(tensor(SHAPE, dtype, *small_bounds(dtype), seed=i) for i in range(4))))


@case("POW ATAN2")
def _two_arguments(op, dtype):
    if op == "ATAN2":
        return Case(single(op, values(SHAPE), values(SHAPE, seed=1)))
    return Case(single(op, values(SHAPE, dtype, -3, 3), np.arange(6).astype(dtype)))


@case("BITWISE_XOR RIGHT_SHIFT STABLEHLO_SHIFT_LEFT")
def _bitwise(op, dtype):
    a, b = values(SHAPE, dtype), values(SHAPE, dtype, 0, 7, seed=1)
    function = {"BITWISE_XOR": operator.xor, "RIGHT_SHIFT": operator.rshift}.get(
        op, operator.lshift
    )
    return Case(single(op, a, b), function(a, b))


@case("EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL LOGICAL_AND LOGICAL_OR")
def _comparison(op, dtype):
    a, b = tensor(SHAPE, dtype), tensor((5, 6), dtype)
    a.data[0, 0] = b.data
    function = getattr(np, op.lower())
    return Case(single(op, a, b, out=result("bool")), function(a.data, b.data))


@case("CEIL FLOOR ROUND SIN COS NEG SQUARE SIGN LOGICAL_NOT STABLEHLO_CBRT")
def _unary(op, dtype):
    x = values(SHAPE, dtype, -9, 9)
    names = {"NEG": "negative", "STABLEHLO_CBRT": "cbrt"}
    return Case(
        single(op, x, custom=_unless_builtin(op)), getattr(np, names.get(op, op.lower()))(x)
    )


def every_value(dtype, low=None):
    if dtype not in QUANTIZED:
        return tensor((50, 7), dtype, -8 if low is None else 0, 8)
    x = tensor((), dtype)
    first = np.iinfo(dtype).min if low is None else x.zero
    return T(np.arange(first, np.iinfo(dtype).max + 1).astype(dtype), x.scale, x.zero)


@case("ABS EXP LOG SQRT RSQRT RELU RELU6 RELU_N1_TO_1 RELU_0_TO_1 ELU GELU HARD_SWISH LEAKY_RELU")
def _pointwise(op, dtype):
    x = every_value(dtype, 0 if op in ("LOG", "SQRT", "RSQRT") else None)
    options = {"alpha": 0.3} if op == "LEAKY_RELU" else {}
    numpy = None
    if dtype == "float16":
        numpy = gelu(x.data.astype(float)).astype(dtype)
    elif dtype == "int32":
        numpy = np.abs(x.data)
    return Case(single(op, x, out=wider(x), **options), numpy, steps=dtype == "int16")


@case("LOGISTIC TANH")
def _sigmoid(op, dtype):
    x = every_value(dtype)
    exact = np.tanh(x.data.astype(float) / (1 if op == "TANH" else 2))
    numpy = (exact if op == "TANH" else (exact + 1) / 2).astype(dtype) if not x.scale else None
    return Case(single(op, x, out=fractions(x, 2 if op == "TANH" else 1)), numpy)


@case("PRELU")
def _prelu(op, dtype):
    x = tensor(SHAPE, dtype)
    alpha = tensor((5, 6), dtype, constant=True)
    alpha.scale = alpha.scale and alpha.scale / 8
    if dtype == "int16":
        alpha = tensor((5, 6), "int8", constant=True, scale=0.006)
    return Case(single(op, x, alpha, out=wider(x)))
