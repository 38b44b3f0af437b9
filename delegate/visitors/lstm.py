"""LSTMs, unrolled over time into matrix products and maps."""

from tflite_gl.abi.options import LstmOptions, SequenceLstmOptions
from tflite_gl.dispatcher.node import Node
from tflite_gl.dispatcher.table import FLOAT, visits
from tflite_gl.errors import require
from tflite_gl.graph.algebra import matmul
from tflite_gl.graph.movement import concatenate, split, stack, swap_last, transpose
from tflite_gl.graph.value import Value
from tflite_gl.kernels.logical.functions import Function
from tflite_gl.kernels.logical.tensor import FLOAT32
from tflite_gl.numerics.lstm_cells import CELL_STATE, OUTPUT_STATE, WEIGHTS, FloatCell, IntegerCell
from tflite_gl.numerics.quantization import TANH

_BASIC_KERNEL = 1
_LONGEST_SEQUENCE = 4096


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
    (output,) = _run(node, x.reshape(1, *x.shape), x)
    return [output]


@visits(
    "UNIDIRECTIONAL_SEQUENCE_LSTM",
    f"{FLOAT} int8",
    inputs=(20, 24),
    weights=WEIGHTS,
    max_version=4,
    limits=f"at most {_LONGEST_SEQUENCE} steps",
)
def visit_sequence_lstm_operator(node: Node) -> Value:
    x, time_major = node.input(0), node.options(SequenceLstmOptions).time_major
    require(x.rank == 3, "it needs a 3-D input")
    sequence = x if time_major else transpose(x, (1, 0, 2))
    require(0 < sequence.shape[0] <= _LONGEST_SEQUENCE, f"it has {sequence.shape[0]} steps")
    return stack(_run(node, sequence, x), 0 if time_major else 1)


def _run(node: Node, sequence: Value, x: Value) -> list[Value]:
    """The output after each step of [time, batch, inputs]. The node's state moves on."""
    require(len(node.info.inputs) in (20, 24), f"it has {len(node.info.inputs)} inputs")
    states = (OUTPUT_STATE, CELL_STATE)
    require(all(node.input_info(state).is_variable for state in states), "its state is no variable")
    cell = FloatCell(node) if x.dtype == FLOAT32 else IntegerCell(node)
    steps, batch, _ = sequence.shape
    hidden = node.input(OUTPUT_STATE).reshape(batch, cell.outputs)
    state = node.input(CELL_STATE).reshape(batch, cell.units)
    outputs = []
    # The input's share of the gates does not wait for the state, so it is one large product.
    for share in split(cell.from_input(sequence), 0, [1] * steps):
        hidden, state = cell.step(share.reshape(*share.shape[1:]), hidden, state)
        outputs.append(hidden)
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
