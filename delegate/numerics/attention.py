"""Softmax and scaled dot-product attention, written so that the fusion passes recognize them."""

from tflite_gl.graph.algebra import matmul, reduce
from tflite_gl.graph.movement import transpose
from tflite_gl.graph.value import Value
from tflite_gl.kernels.logical.functions import Function


def softmax(x: Value, beta: float = 1) -> Value:
    """Returns softmax(beta * x) along the last axis, for float32 `x`."""
    peak = reduce(x, "maximum" if beta >= 0 else "minimum", [-1])

    def weights() -> Value:
        """Returns the exponentials. Each use gets its own copy, which is fused and never stored."""
        return ((x - peak) * beta).apply(Function.EXPONENTIAL)

    return weights() / reduce(weights(), "add", [-1])


def attend(
    queries: Value, keys: Value, values: Value, mask: Value | None, scale: float, cap: float | None
) -> Value:
    """Computes attention over tensors of shape [batch, tokens, heads, depth].

    Neighbouring query heads share one head of keys and values. The scores are scaled, then limited
    to ±`cap` by a tanh, and then the mask is added.
    """
    (batch, tokens, heads, depth), (_, key_count, key_heads, _) = queries.shape, keys.shape
    rows = (batch, key_heads, heads // key_heads * tokens)
    grouped = transpose(queries * scale, (0, 2, 1, 3)).reshape(*rows, depth)
    scores = matmul(grouped, transpose(keys, (0, 2, 3, 1))).reshape(batch, heads, tokens, key_count)
    if cap is not None:
        scores = (scores / cap).apply(Function.HYPERBOLIC_TANGENT) * cap
    if mask is not None:
        scores = scores + mask
    mixed = matmul(softmax(scores).reshape(*rows, key_count), transpose(values, (0, 2, 1, 3)))
    return transpose(mixed.reshape(batch, heads, tokens, depth), (0, 2, 1, 3))
