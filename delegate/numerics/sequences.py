"""The activations, the state and the unrolling over time that recurrent ops share."""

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


def recurrent_activation(x: Value, activation: int) -> Value:
    """Applies a recurrent op's activation.

    Unlike a fused activation, it may be a tanh or a sigmoid, and clamping turns a NaN into the
    lower bound.
    """
    if activation == q.NO_ACTIVATION:
        return x
    if activation == q.SIGN_BIT:
        return (to_bits(x) < 0).astype(x.dtype)
    if activation in _CURVES:
        return x.apply(_CURVES[activation])
    low, high = q.activation_range(activation)
    return larger(x, low).apply(Function.MINIMUM, high)


def state_of(node: Node, position: int, *shape: int) -> Value:
    require(node.input_info(position).is_variable, "its state is not a variable")
    return node.input(position).reshape(*shape)


def time_first(x: Value, time_major: bool) -> Value:
    """Returns a sequence as [time, batch, depth]."""
    require(x.rank == 3, "it needs a 3-D input")
    sequence = x if time_major else transpose(x, (1, 0, 2))
    steps = sequence.shape[0]
    require(0 < steps <= LONGEST_SEQUENCE, f"it has {steps} steps; the limit is {LONGEST_SEQUENCE}")
    return sequence


def unroll(
    sequence_terms: Value, step: Callable[[Value], Value], *, time_major: bool, backwards: bool
) -> Value:
    """Calls `step` on each time step of [time, batch, depth], and stacks the outputs by time."""
    order = -1 if backwards else 1
    pieces = split(sequence_terms, 0, [1] * sequence_terms.shape[0])[::order]
    outputs = [step(piece.reshape(*sequence_terms.shape[1:])) for piece in pieces]
    return stack(outputs[::order], 0 if time_major else 1)


def one_direction(node: Node, positions: Sequence[int | None]) -> Node:
    """Returns a unidirectional node that computes one direction of a bidirectional node.

    `positions` gives each of its inputs' positions in the bidirectional node, or None to omit one.
    """
    inputs = tuple(OMITTED if at is None else node.info.inputs[at] for at in positions)
    return Node(replace(node.info, inputs=inputs), node.scope)


def both_directions(forward: Value, backward: Value, *, merged: bool) -> list[Value]:
    return [concatenate([forward, backward], 2)] if merged else [forward, backward]
