"""What recurrent ops share: their activations, their state, and the walk over time."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from tflite_gl.abi.model import OMITTED
from tflite_gl.dispatcher.node import Node
from tflite_gl.errors import require
from tflite_gl.graph.movement import concatenate, split, stack, transpose
from tflite_gl.graph.value import Value
from tflite_gl.kernels.logical.functions import Function
from tflite_gl.numerics import quantization as q
from tflite_gl.numerics.casts import to_bits
from tflite_gl.numerics.floats import larger

LONGEST_SEQUENCE = 4096
_CURVES = {q.TANH: Function.HYPERBOLIC_TANGENT, q.SIGMOID: Function.LOGISTIC}


def squash(x: Value, activation: int) -> Value:
    """Unlike a fused activation, this may be a curve, and a range takes a NaN to its low end."""
    if activation == q.NO_ACTIVATION:
        return x
    if activation == q.SIGN_BIT:
        return (to_bits(x) < 0).astype(x.dtype)
    if activation in _CURVES:
        return x.apply(_CURVES[activation])
    low, high = q.activation_range(activation)
    return larger(x, low).apply(Function.MINIMUM, high)


def state_of(node: Node, position: int, *shape: int) -> Value:
    require(node.input_info(position).is_variable, "its state is no variable")
    return node.input(position).reshape(*shape)


def time_first(x: Value, time_major: bool) -> Value:
    """A sequence as [time, batch, depth]."""
    require(x.rank == 3, "it needs a 3-D input")
    sequence = x if time_major else transpose(x, (1, 0, 2))
    steps = sequence.shape[0]
    require(0 < steps <= LONGEST_SEQUENCE, f"it has {steps} steps; the limit is {LONGEST_SEQUENCE}")
    return sequence


def unroll(
    shares: Value, step: Callable[[Value], Value], *, time_major: bool, backwards: bool
) -> Value:
    """Steps through [time, batch, depth], and gives the outputs in the order of time."""
    order = -1 if backwards else 1
    pieces = split(shares, 0, [1] * shares.shape[0])[::order]
    outputs = [step(piece.reshape(*shares.shape[1:])) for piece in pieces]
    return stack(outputs[::order], 0 if time_major else 1)


def one_direction(node: Node, positions: Sequence[int | None]) -> Node:
    """Half of a bidirectional node, with its inputs where a unidirectional one has them."""
    inputs = tuple(OMITTED if at is None else node.info.inputs[at] for at in positions)
    return Node(replace(node.info, inputs=inputs), node.scope)


def both_directions(forward: Value, backward: Value, *, merged: bool) -> list[Value]:
    return [concatenate([forward, backward], 2)] if merged else [forward, backward]
