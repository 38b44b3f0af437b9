"""Converts between types as TFLite does, also where C leaves the result undefined."""

import numpy as np

from tflite_gl.graph.value import Value
from tflite_gl.kernels.logical.functions import Function
from tflite_gl.kernels.logical.tensor import BOOL, FLOAT16, FLOAT32, INT32, DType
from tflite_gl.numerics.complex_numbers import complex_of, real_part


def cast(x: Value, dtype: DType) -> Value:
    """Converts values to a type. Floats saturate an integer type, and a NaN gives its maximum."""
    if x.dtype.kind == "c" and dtype.kind != "c":
        return cast(real_part(x), dtype)
    if x.dtype.kind != "c" and dtype.kind == "c":
        return complex_of(x.astype(FLOAT32), 0)
    if x.dtype.kind != "f" or dtype.kind not in "iu":
        return x.astype(dtype)
    x, limits = x.astype(FLOAT32), np.iinfo(dtype)
    beyond = np.float32(limits.max + 1)
    within = x.clip(limits.min, np.nextafter(beyond, np.float32(0))).astype(dtype)
    return (x < beyond).choose(within, limits.max)


def to_bits(x: Value) -> Value:
    """Returns the bits of floats as int32. Values of other types are returned unchanged."""
    if x.dtype.kind != "f":
        return x
    return x.apply(
        Function.HALF_TO_BITS if x.dtype == FLOAT16 else Function.FLOAT_TO_BITS, dtype=INT32
    )


def round_to_bfloat16(x: Value) -> Value:
    """Rounds float32 values to the nearest bfloat16, with ties to even. The result is float32."""
    bits = to_bits(x)
    rounded = (bits + ((bits >> 16) & 1) + 0x7FFF) & -0x10000
    is_nan = x.apply(Function.IS_NAN, dtype=BOOL)
    return is_nan.choose(x, rounded.apply(Function.FLOAT_FROM_BITS, dtype=FLOAT32))
