"""LSTMs, unrolled over time into matmuls and elementwise ops."""

from tflite_gl.abi.options import BidirectionalLstmOptions, LstmOptions, SequenceLstmOptions
from tflite_gl.dispatcher.node import Node
from tflite_gl.dispatcher.table import FLOAT, visits
from tflite_gl.errors import require
from tflite_gl.graph.algebra import matmul
from tflite_gl.graph.movement import concatenate, split, swap_last
from tflite_gl.graph.value import Value
from tflite_gl.kernels.logical.functions import Function
from tflite_gl.kernels.logical.tensor import FLOAT32
from tflite_gl.numerics.lstm_cells import (
    CELL_STATE,
    FORGET,
    OUTPUT_STATE,
    SIDE_INPUT,
    SIDE_WEIGHTS,
    WEIGHTS,
    FloatCell,
    IntegerCell,
)
from tflite_gl.numerics.quantization import TANH
from tflite_gl.numerics.sequences import (
    LONGEST_SEQUENCE,
    both_directions,
    one_direction,
    state_of,
    time_first,
    unroll,
)

_BASIC_KERNEL = 1
_STEPS = f"at most {LONGEST_SEQUENCE} steps"
# The inputs of each half of a bidirectional node, which has no weights for normalization.
_HALVES = (
    (0, *range(1, 18), 35, 36, *[None] * 4, 39, *range(40, 44)),
    (0, *range(18, 35), 37, 38, *[None] * 4, 39, *range(44, 48)),
)


@visits(
    "LSTM",
    f"{FLOAT} int8",
    inputs=(5, 24),
    weights=WEIGHTS,
    max_version=4,
    limits="int8 with 16-bit gates",
)
def visit_lstm_operator(node: Node) -> list[Value]:
    if node.options(LstmOptions).kernel_type == _BASIC_KERNEL:
        return _basic_step(node)
    x = node.input(0)
    require(x.rank == 2, "it needs a 2-D input")
    outputs = _run(node, x.reshape(1, *x.shape), time_major=True)
    return [outputs.reshape(*outputs.shape[1:])]


@visits(
    "UNIDIRECTIONAL_SEQUENCE_LSTM",
    f"{FLOAT} int8",
    inputs=(20, 24),
    weights=WEIGHTS,
    max_version=4,
    limits=_STEPS,
)
def visit_sequence_lstm_operator(node: Node) -> Value:
    return _run(node, node.input(0), node.options(SequenceLstmOptions).time_major)


@visits(
    "BIDIRECTIONAL_SEQUENCE_LSTM",
    FLOAT,
    inputs=48,
    weights=[
        at for half in _HALVES for at in (*(half[i] for i in WEIGHTS), *half[SIDE_WEIGHTS:]) if at
    ],
    max_version=3,
    limits=_STEPS,
)
def visit_bidirectional_lstm_operator(node: Node) -> list[Value]:
    """A second input has weights of its own, or else is the input of the backward half."""
    x, side, options = node.input(0), node.optional(39), node.options(BidirectionalLstmOptions)
    forward, backward = (one_direction(node, half) for half in _HALVES)
    behind = x if side is None or forward.has_input(SIDE_WEIGHTS + FORGET) else side
    return both_directions(
        _run(forward, x, options.time_major),
        _run(backward, behind, options.time_major, backwards=True),
        merged=options.merge_outputs,
    )


def _run(node: Node, x: Value, time_major: bool, backwards: bool = False) -> Value:
    """The output after each step. The node's state moves on."""
    require(
        len(node.info.inputs) in (20, 24, len(_HALVES[0])), f"it has {len(node.info.inputs)} inputs"
    )
    cell = FloatCell(node) if x.dtype == FLOAT32 else IntegerCell(node)
    # The input's share of the gates does not wait for the state, so it is one large matmul.
    shares = cell.from_input(time_first(x, time_major))
    if isinstance(cell, FloatCell) and node.has_input(SIDE_WEIGHTS + FORGET):
        side = time_first(node.input(SIDE_INPUT), time_major)
        shares = shares + cell.weighed(side, SIDE_WEIGHTS).reshape(*shares.shape)
    hidden = state_of(node, OUTPUT_STATE, shares.shape[1], cell.outputs)
    state = state_of(node, CELL_STATE, shares.shape[1], cell.units)

    def step(share: Value) -> Value:
        nonlocal hidden, state
        hidden, state = cell.step(share, hidden, state)
        return hidden

    outputs = unroll(shares, step, time_major=time_major, backwards=backwards)
    node.update(OUTPUT_STATE, hidden)
    node.update(CELL_STATE, state)
    return outputs


def _basic_step(node: Node) -> list[Value]:
    require(len(node.info.inputs) == 5, f"it has {len(node.info.inputs)} inputs")
    x, previous, weights, bias, state = node.operands()
    require(x.dtype == FLOAT32 and x.rank == weights.rank == 2, "its basic kernel needs 2-D floats")
    options = node.options(LstmOptions)
    plain = options.activation == TANH and options.cell_clip == options.proj_clip == 0
    require(plain and state.shape == previous.shape, "its basic kernel has unusual options")
    joined = concatenate([x, previous], 1)
    gates = matmul(joined, swap_last(weights)) + bias
    require(gates.shape == (x.shape[0], 4 * state.shape[1]), "its weights do not fit its state")
    admit, candidate, keep, show = split(gates, 1, [state.shape[1]] * 4)
    admitted = admit.apply(Function.LOGISTIC) * candidate.apply(Function.HYPERBOLIC_TANGENT)
    state = admitted + keep.apply(Function.LOGISTIC) * state
    output = show.apply(Function.LOGISTIC) * state.apply(Function.HYPERBOLIC_TANGENT)
    node.update(1, output)
    node.update(4, state)
    return [output, state, joined, gates]
