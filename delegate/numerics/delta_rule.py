"""The gated delta rule of linear attention (Yang, Kautz and Hatamizadeh, 2024).

For each token the state S [key depth, value depth] decays by exp(g), and then gains the outer
product of k and β(v - kS). The output is qS. Longer inputs are split into chunks of tokens,
and each chunk takes a few matmuls.
"""

from typing import NamedTuple

import numpy as np

from tflite_gl.graph.algebra import matmul
from tflite_gl.graph.movement import concatenate, cut_axis, pad_axis, swap_last
from tflite_gl.graph.value import Value
from tflite_gl.kernels.logical.functions import Function
from tflite_gl.kernels.logical.tensor import FLOAT32, ceil_div
from tflite_gl.numerics.floats import larger

_CHUNK_TOKENS = 64
# This replaces -inf. Its exponential is also 0, but multiplying it by 0 gives no NaN.
_LOWEST_LOG_DECAY = np.float32(-1e30)


class Tokens(NamedTuple):
    """The delta rule's inputs for consecutive tokens, each of shape [heads, tokens, depth].

    `beta` and `log_decay` have depth 1.
    """

    queries: Value
    keys: Value
    values: Value
    beta: Value
    log_decay: Value


def gated_delta_rule(tokens: Tokens, state: Value) -> tuple[Value, Value]:
    """Returns each token's output, and the state after the last token."""
    return (_one_token if tokens.keys.shape[1] == 1 else _in_chunks)(tokens, state)


def _one_token(token: Tokens, state: Value) -> tuple[Value, Value]:
    decay = token.log_decay.apply(Function.EXPONENTIAL)
    delta = (token.values - matmul(token.keys, state) * decay) * token.beta
    state = state * decay + swap_last(token.keys) * delta
    return matmul(token.queries, state), state


def _in_chunks(tokens: Tokens, state: Value) -> tuple[Value, Value]:
    heads, count, _ = tokens.keys.shape
    chunks = ceil_div(count, _CHUNK_TOKENS)
    size = ceil_div(count, chunks)
    # Pad the last chunk with tokens of zeros, which leave the state unchanged.
    queries, keys, values, beta, log_decay = (
        pad_axis(each, 1, 0, chunks * size - count).reshape(heads, chunks, size, each.shape[-1])
        for each in tokens
    )
    up_to, before = np.tri(size, dtype=FLOAT32), np.tri(size, k=-1, dtype=FLOAT32)
    # Sum the log decay from token j to token i directly. A difference of running sums would lose
    # precision through cancellation.
    steps = swap_last(larger(state.builder.constant(_LOWEST_LOG_DECAY), log_decay)) * up_to
    between = matmul(steps, state.builder.constant(before)).apply(Function.EXPONENTIAL)
    so_far = matmul(steps, state.builder.constant(np.ones((size, 1), FLOAT32)))
    so_far = so_far.apply(Function.EXPONENTIAL)

    solver = _inverse_of_unit_lower(matmul(keys, swap_last(keys)) * between * beta, size)
    own_deltas, recalling = matmul(solver, values * beta), matmul(solver, keys * (beta * so_far))
    mixing, reading = matmul(queries, swap_last(keys)) * between * up_to, queries * so_far
    last = range(size - 1, size)
    writing, keeping = swap_last(keys) * cut_axis(between, 2, last), cut_axis(so_far, 2, last)

    outputs = []
    for chunk in range(chunks):
        own, recall, mix, read, write, keep = (
            cut_axis(each, 1, range(chunk, chunk + 1)).reshape(heads, *each.shape[2:])
            for each in (own_deltas, recalling, mixing, reading, writing, keeping)
        )
        deltas = own - matmul(recall, state)
        outputs.append(matmul(read, state) + matmul(mix, deltas))
        state = state * keep + matmul(write, deltas)
    return cut_axis(concatenate(outputs, 1), 1, range(count)), state


def _inverse_of_unit_lower(matrix: Value, size: int) -> Value:
    """Inverts the identity plus the strictly lower triangle of `matrix`.

    Each round doubles the size of the diagonal blocks that are already inverted.
    """
    row, column = np.indices((size, size))
    inverse = matrix.builder.constant(np.eye(size, dtype=FLOAT32))
    for level in range((size - 1).bit_length()):
        corners = matrix * (((row ^ column) >> level == 1) & (row > column)).astype(FLOAT32)
        inverse = inverse - (matmul(inverse, matmul(corners, inverse)) if level else corners)
    return inverse
