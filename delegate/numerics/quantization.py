"""Applies scales, zero points and fused activations, rounding as the reference kernels do.

Where the reference computes a factor in float32, this code uses np.float32 too.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tflite_gl.abi.model import Quantization, TensorInfo
from tflite_gl.errors import UnsupportedError, require
from tflite_gl.graph.movement import look_up
from tflite_gl.graph.value import Value
from tflite_gl.kernels.logical.functions import Function, round_half_away
from tflite_gl.kernels.logical.tensor import FLOAT32, INT8, INT16, INT32, INT64, UINT8, Array, DType
from tflite_gl.numerics.floats import larger

NO_ACTIVATION, RELU, RELU_N1_TO_1, RELU6, TANH, SIGN_BIT, SIGMOID = range(7)
ACTIVATION_RANGES = {
    NO_ACTIVATION: (-math.inf, math.inf),
    RELU: (0.0, math.inf),
    RELU_N1_TO_1: (-1.0, 1.0),
    RELU6: (0.0, 6.0),
    # TFLite's convolutions, pools and arithmetic treat a fused TANH as no activation.
    TANH: (-math.inf, math.inf),
}


class Affine(NamedTuple):
    scale: np.float32
    zero_point: int


def is_quantized(tensor: Value | TensorInfo) -> bool:
    """Returns whether a tensor is quantized: int8, uint8, or int16 with quantization parameters."""
    return tensor.dtype in (INT8, UINT8) or (tensor.dtype == INT16 and bool(tensor.quantization))


def quantization_of(tensor: Value | TensorInfo) -> Quantization:
    quantization = tensor.quantization
    if quantization is None:
        raise UnsupportedError("a tensor lacks its quantization")
    least, greatest = quantization.scale_range
    require(math.isfinite(least + greatest), "a quantization scale is not finite")
    require(least >= 0, "a quantization scale is negative")
    return quantization


def affine(tensor: Value | TensorInfo) -> Affine:
    """Returns a tensor's scale and zero point, for use in arithmetic.

    Refuses an int16 tensor whose zero point is not 0, since TFLite's int16 ops require 0.
    """
    found = stored_affine(tensor)
    require(tensor.dtype != INT16 or found.zero_point == 0, "an int16 zero point is not zero")
    return found


def stored_affine(tensor: Value | TensorInfo) -> Affine:
    quantization = quantization_of(tensor)
    require(quantization.per_tensor, "an activation is quantized per channel")
    scale, zero_point = np.float32(quantization.scales), int(quantization.zero_points)
    limits = np.iinfo(dtype_of(tensor))
    require(scale > 0, "a quantization scale is zero")
    require(limits.min <= zero_point <= limits.max, "a zero point is outside its type's range")
    return Affine(scale, zero_point)


def dtype_of(tensor: Value | TensorInfo) -> DType:
    assert tensor.dtype is not None
    return tensor.dtype


def zero_of(tensor: Value | TensorInfo) -> int:
    """Returns the stored value that stands for zero."""
    return stored_affine(tensor).zero_point if is_quantized(tensor) and tensor.quantization else 0


def require_same_quantization(*tensors: Value | TensorInfo) -> None:
    given = {stored_affine(t) if is_quantized(t) and t.quantization else None for t in tensors}
    require(len(given) == 1, "its tensors are quantized differently")


def centred(x: Value) -> Value:
    """Returns the stored integers minus their zero point, as int32."""
    return x.astype(INT32) - affine(x).zero_point


def dequantize(x: Value) -> Value:
    """Converts to float32. For a constant this is lazy, so a GEMM can keep its weights packed."""
    if x.dtype.kind == "f":
        return x.astype(FLOAT32)
    quantization, shape = quantization_of(x), x.shape
    scales = x.builder.constant(quantization.scales)
    if quantization.block:
        x, scales = x.reshape(*scales.shape, quantization.block), scales.reshape(*scales.shape, 1)
    if quantization.zero_points.any():
        fits_short = x.dtype.itemsize == 1 and np.abs(quantization.zero_points).max() < 2**8
        x = x.astype(INT16 if fits_short else INT32) - quantization.zero_points
    return (x.astype(FLOAT32) * scales.astype(FLOAT32)).reshape(*shape)


def quantize(x: Value, output: TensorInfo) -> Value:
    quantization, limits = quantization_of(output), np.iinfo(dtype_of(output))
    require(quantization.scales.all(), "a quantization scale is zero")
    steps = x.apply(Function.DIVIDE_EXACTLY, quantization.scales).apply(Function.ROUND_HALF_AWAY)
    stored = steps + quantization.zero_points
    # A NaN becomes the lowest value.
    return larger(stored, limits.min).apply(Function.MINIMUM, limits.max).astype(dtype_of(output))


def scale_ratio(output: TensorInfo, *factors: Value) -> float:
    """Returns the requantization multiplier: the inputs' scales divided by the output's."""
    return math.prod(float(affine(x).scale) for x in factors) / float(affine(output).scale)


def split_factor(factor: ArrayLike) -> tuple[Array, Array]:
    """Splits a real factor into multiplier * 2^(shift - 31), like TFLite's QuantizeMultiplier."""
    require(np.isfinite(factor).all(), "its scales give a factor that is not finite")
    fraction, shift = np.frexp(np.asarray(factor, np.float64))
    multiplier = round_half_away(fraction * 2**31)
    overflows = np.abs(multiplier) == 2**31
    multiplier, shift = np.where(overflows, multiplier / 2, multiplier), shift + overflows
    require((shift <= 30).all(), "its scales give a factor beyond 2^30")
    kept = shift >= -31
    return np.asarray(multiplier * kept, np.int32), np.asarray(shift * kept, np.int32)


def rescale(x: Value, factor: ArrayLike) -> Value:
    """Multiplies int32 or int64 values by a real factor, giving int32."""
    multiplier, shift = split_factor(factor)
    if x.dtype == INT32:
        return x.apply(Function.RESCALE, multiplier, shift)
    # TFLite's 64-bit form keeps 15 bits of the multiplier.
    require((shift < 15).all(), "its scales give a factor beyond 2^14")
    reduced = np.minimum((multiplier.astype(INT64) + 2**15) >> 16, 0x7FFF)
    dropped = 15 - shift.astype(INT64)
    rounded: Value = (x * reduced + (np.int64(1) << (dropped - 1))) >> dropped
    return rounded.astype(INT32)


def rescale_as_double(x: Value, factor: ArrayLike) -> Value:
    """Computes `round(x * factor)` in double precision, which is how FULLY_CONNECTED rescales."""
    require(np.isfinite(factor).all(), "its scales give a factor that is not finite")
    fraction, exponent = np.frexp(np.asarray(factor, np.float64))
    mantissa = np.asarray(np.asarray(fraction * 2**53, np.uint64) << np.uint64(11)).view(INT64)
    constant = x.builder.constant
    return x.apply(
        Function.RESCALE_AS_DOUBLE, constant(mantissa), constant(exponent, INT32), dtype=INT32
    )


def activation_range(activation: int) -> tuple[float, float]:
    require(activation in ACTIVATION_RANGES, f"fused activation {activation} is not supported")
    return ACTIVATION_RANGES[activation]


def activate(x: Value, activation: int) -> Value:
    """Applies a fused activation to unquantized floats or integers.

    As in TFLite, infinities are clamped to the type's finite range.
    """
    limits = np.finfo(x.dtype) if x.dtype.kind == "f" else np.iinfo(x.dtype)
    low, high = activation_range(activation)
    return x.clip(max(low, limits.min), min(high, limits.max))


def stored_range(output: TensorInfo, low: float, high: float) -> tuple[int, int]:
    """Quantizes the ends of a real range, and clamps them to the output's type."""
    (scale, zero_point), limits = affine(output), np.iinfo(dtype_of(output))
    with np.errstate(all="ignore"):
        steps = np.clip(np.array([low, high], np.float32) / scale, -(2**31), 2**31)
    least, most = (int(step) + zero_point for step in round_half_away(steps))
    return max(least, limits.min), min(most, limits.max)


def saturate(x: Value, output: TensorInfo, activation: int = NO_ACTIVATION) -> Value:
    """Converts rescaled int32 values to the output's quantized type.

    It adds the output's zero point, and clamps to the range of the fused activation.
    """
    low, high = stored_range(output, *activation_range(activation))
    return (x + affine(output).zero_point).clip(low, high).astype(dtype_of(output))


def every_value(x: Value) -> Value:
    """Returns every value of an 8-bit or 16-bit type in order, as a constant quantized like `x`."""
    limits = np.iinfo(x.dtype)
    values = x.builder.constant(np.arange(limits.min, limits.max + 1), x.dtype)
    return Value(x.builder, values.tensor, x.quantization)


def apply_table(x: Value, table: Value) -> Value:
    """Looks each value up in a table that has one entry for each of `every_value(x)`."""
    return look_up(table, x.astype(INT32) - np.iinfo(x.dtype).min)


def tabulate(x: Value, output: TensorInfo, function: Callable[[Array], Array]) -> Value:
    """Applies a function of float32 to quantized values, through the table that TFLite builds."""
    (scale, zero_point), (output_scale, output_zero) = affine(x), affine(output)
    limits = np.iinfo(x.dtype)
    with np.errstate(all="ignore"):
        if x.dtype == INT16:
            span = np.array([limits.min, limits.max], np.float32)
            table = interpolated_table(function, span * scale, span * output_scale)
        else:
            reals = scale * (np.arange(limits.min, limits.max + 1) - zero_point).astype(np.float32)
            steps = function(reals).astype(np.float32) * (np.float32(1) / output_scale)
            stored = round_half_away(np.clip(steps, -(2**20), 2**20)) + output_zero
            table = np.clip(stored, limits.min, limits.max)
    return apply_table(x, x.builder.constant(table, x.dtype))


def interpolated_table(
    function: Callable[[Array], Array], span: Array, output_span: Array
) -> Array:
    """Returns the result for every int16, interpolated linearly from TFLite's 513-point table."""
    real = span.dtype.type
    step, per_unit = (
        (span[1] - span[0]) / real(512),
        real(65536) / (output_span[1] - output_span[0]),
    )
    knots = span[0] + np.arange(513, dtype=real) * step

    def scaled(points: Array) -> Array:
        return np.asarray(np.clip(function(points).astype(real) * per_unit, -(2**30), 2**30), real)

    exact, middles = scaled(knots), round_half_away(scaled(knots[:-1] + step / real(2)))
    samples = round_half_away(exact)
    # Each sample moves by half of the error that interpolation would make in the middle.
    errors = round_half_away((exact[1:] + samples[:-1]) / real(2)) - middles
    samples[:-1] -= round_half_away(errors / real(2))
    samples[-1] = round_half_away(scaled(span[1:]))[0]
    table = np.clip(samples, -32768, 32767).astype(np.int32)
    slopes = np.diff(table).astype(np.int16).astype(np.int32)
    values = table[:-1, None] + ((slopes[:, None] * np.arange(128) + 64) >> 7)
    return np.asarray(values.reshape(-1).astype(np.int16))
