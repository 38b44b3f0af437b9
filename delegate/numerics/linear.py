"""Applies the weights, bias, rescaling and activation of a convolution or a matmul."""

from collections.abc import Callable

import numpy as np

from tflite_gl.dispatcher.node import Node
from tflite_gl.errors import require
from tflite_gl.graph.value import Value
from tflite_gl.kernels.logical.centred import Centred
from tflite_gl.kernels.logical.tensor import (
    FLOAT16,
    FLOAT32,
    INT8,
    INT16,
    INT32,
    INT64,
    UINT8,
    Array,
    Tensor,
)
from tflite_gl.numerics import quantization as q

Contract = Callable[[Value, Value, int], Value]
"""A function that sums (input - zero point) * weights, with the outputs on the last axis."""

_LONGEST_SUM_OF_BYTES = 2**16


def float_weights(weights: Value) -> Value:
    """Returns the weights of a layer with float activations, dequantized to float32.

    TFLite's CPU kernels instead keep int8 weights, and quantize the activations.
    """
    require(weights.dtype in (FLOAT32, FLOAT16, INT8), f"its weights are {weights.dtype}")
    if weights.dtype == INT8:
        require(not q.quantization_of(weights).zero_points.any(), "its weights are not symmetric")
    return q.dequantize(weights)


def in_bytes(x: Value, linear: Callable[[Value], Value]) -> Value:
    """Returns `linear(x)` as int64, for int16 `x`.

    It applies the linear function to the high bytes and the low bytes separately, and combines the
    two results.
    """
    high, low = linear((x >> 8).astype(INT8)), linear(x.astype(UINT8))
    return high.astype(INT64) * 256 + low.astype(INT64)


def apply_weights(
    node: Node,
    operands: tuple[Value, Value, Value | None],
    contract: Contract,
    activation: int,
    rescale: Callable[[Value, Array], Value] = q.rescale,
) -> Value:
    """Returns a node's output, given its input, its weights and its optional bias."""
    x, weights, bias = operands
    if x.dtype == FLOAT32:
        sums = contract(x, float_weights(weights), 0)
        require(bias is None or bias.dtype.kind == "f", "its bias is not a float")
        return q.activate(_add_bias(sums, bias), activation)

    sums = integer_sums(x, weights, contract)
    require(bias is None or bias.dtype in (INT32, INT64), "its bias is not an integer")
    wide = x.dtype == INT16 and (bias is None or bias.dtype == INT64)
    sums = _add_bias(sums.astype(INT64 if wide else INT32), bias)
    scales = q.quantization_of(weights).scales.reshape(-1)
    require(scales.size in (1, sums.shape[-1]), "its weights' scales are not one for each output")
    factor = (
        scales.astype(np.float64) * float(q.affine(x).scale) / float(q.affine(node.output).scale)
    )
    return q.saturate(rescale(sums, factor), node.output, activation)


def convolve_by_weights(
    node: Node, operands: tuple[Value, Value, Value | None], contract: Contract, activation: int
) -> Value:
    x, weights, _ = operands
    if x.dtype in (INT8, INT16):
        # TFLite's signed convolutions ignore their weights' zero point: there is no right answer.
        require(not q.quantization_of(weights).zero_points.any(), "its weights are not symmetric")
    return apply_weights(node, operands, contract, activation)


def integer_sums(x: Value, weights: Value, contract: Contract) -> Value:
    """Sums quantized products exactly: in int32, or in int64 if int16 inputs could overflow."""
    allowed = {UINT8: (UINT8,), INT8: (INT8,), INT16: (INT8, INT16)}[x.dtype]
    require(weights.dtype in allowed, f"it has {x.dtype} inputs and {weights.dtype} weights")
    quantization = q.quantization_of(weights)
    if quantization.zero_points.any():
        require(quantization.per_tensor, "its weights are not symmetric")
        weights = _centred_weights(weights)
    if x.dtype != INT16:
        return contract(x, weights, q.affine(x).zero_point)

    q.affine(x)
    if weights.dtype == INT16:
        return in_bytes(x, lambda xs: in_bytes(weights, lambda ws: contract(xs, ws, 0)))
    probe = contract(x, weights, 0)
    terms = weights.size // max(probe.shape[-1], 1)
    require(terms <= _LONGEST_SUM_OF_BYTES, "its sums are too long for int16 inputs")
    fits = terms * 128 * 32768 < 2**31
    return probe if fits else in_bytes(x, lambda part: contract(part, weights, 0))


def _centred_weights(weights: Value) -> Value:
    """Returns the weights minus their zero point, as int16."""
    zero_point, stored = q.affine(weights).zero_point, weights.tensor.constant
    if stored is None or weights.dtype == INT16:
        return weights.astype(INT16) - zero_point
    centred = Centred(stored, weights.dtype, zero_point)
    return Value(weights.builder, Tensor(weights.shape, INT16, centred))


def _add_bias(sums: Value, bias: Value | None) -> Value:
    if bias is None:
        return sums
    require(bias.size == sums.shape[-1], "its bias is not one value for each output")
    return sums + bias.reshape(bias.size).astype(sums.dtype)
