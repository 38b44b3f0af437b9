"""Visitors for LSTMs, unrolled over time into matmuls and elementwise ops."""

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
    AUX_INPUT,
    AUX_WEIGHTS,
    CELL_STATE,
    FORGET,
    OUTPUT_STATE,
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
# For each direction of a bidirectional node, the positions of its inputs in the order of a
# unidirectional node's. A bidirectional node has no layer-norm weights.
_DIRECTIONS = (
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
        at
        for direction in _DIRECTIONS
        for at in (*(direction[i] for i in WEIGHTS), *direction[AUX_WEIGHTS:])
        if at
    ],
    max_version=3,
    limits=_STEPS,
)
def visit_bidirectional_lstm_operator(node: Node) -> list[Value]:
    """Builds the forward and the backward LSTM.

    If there is an auxiliary input but no auxiliary weights, it is the backward LSTM's input.
    """
    x, auxiliary, options = node.input(0), node.optional(39), node.options(BidirectionalLstmOptions)
    forward, backward = (one_direction(node, direction) for direction in _DIRECTIONS)
    backward_input = (
        x if auxiliary is None or forward.has_input(AUX_WEIGHTS + FORGET) else auxiliary
    )
    return both_directions(
        _run(forward, x, options.time_major),
        _run(backward, backward_input, options.time_major, backwards=True),
        merged=options.merge_outputs,
    )


def _run(node: Node, x: Value, time_major: bool, backwards: bool = False) -> Value:
    """Unrolls the LSTM, updates the node's state, and returns the output of every step."""
    require(
        len(node.info.inputs) in (20, 24, len(_DIRECTIONS[0])),
        f"it has {len(node.info.inputs)} inputs",
    )
    cell = FloatCell(node) if x.dtype == FLOAT32 else IntegerCell(node)
    # The input's contribution to the gates does not depend on the state, so one large matmul
    # computes it for all steps.
    input_terms = cell.from_input(time_first(x, time_major))
    if isinstance(cell, FloatCell) and node.has_input(AUX_WEIGHTS + FORGET):
        auxiliary = time_first(node.input(AUX_INPUT), time_major)
        input_terms = input_terms + cell.project(auxiliary, AUX_WEIGHTS).reshape(*input_terms.shape)
    hidden = state_of(node, OUTPUT_STATE, input_terms.shape[1], cell.outputs)
    state = state_of(node, CELL_STATE, input_terms.shape[1], cell.units)

    def step(input_term: Value) -> Value:
        nonlocal hidden, state
        hidden, state = cell.step(input_term, hidden, state)
        return hidden

    outputs = unroll(input_terms, step, time_major=time_major, backwards=backwards)
    node.update(OUTPUT_STATE, hidden)
    node.update(CELL_STATE, state)
    return outputs


def _basic_step(node: Node) -> list[Value]:
    """Builds one step of TFLite's "basic" LSTM kernel, whose gates share one weight matrix."""
    require(len(node.info.inputs) == 5, f"it has {len(node.info.inputs)} inputs")
    x, previous, weights, bias, state = node.operands()
    require(x.dtype == FLOAT32 and x.rank == weights.rank == 2, "its basic kernel needs 2-D floats")
    options = node.options(LstmOptions)
    plain = options.activation == TANH and options.cell_clip == options.proj_clip == 0
    require(plain and state.shape == previous.shape, "its basic kernel has unusual options")
    joined = concatenate([x, previous], 1)
    gates = matmul(joined, swap_last(weights)) + bias
    require(gates.shape == (x.shape[0], 4 * state.shape[1]), "its weights do not fit its state")
    input_gate, candidate, forget_gate, output_gate = split(gates, 1, [state.shape[1]] * 4)
    update_term = input_gate.apply(Function.LOGISTIC) * candidate.apply(Function.HYPERBOLIC_TANGENT)
    state = update_term + forget_gate.apply(Function.LOGISTIC) * state
    output = output_gate.apply(Function.LOGISTIC) * state.apply(Function.HYPERBOLIC_TANGENT)
    node.update(1, output)
    node.update(4, state)
    return [output, state, joined, gates]
