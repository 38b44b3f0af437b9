"""Visitors for simple recurrent layers, unrolled over time."""

from tflite_gl.abi.options import (
    ActivationOptions,
    BidirectionalRnnOptions,
    SequenceRnnOptions,
    SvdfOptions,
)
from tflite_gl.dispatcher.node import Node
from tflite_gl.dispatcher.table import FLOAT, visits
from tflite_gl.errors import require
from tflite_gl.graph.algebra import matmul, reduce
from tflite_gl.graph.movement import concatenate, cut_axis, swap_last
from tflite_gl.graph.value import Value
from tflite_gl.kernels.logical.tensor import FLOAT32, INT8, INT16, INT32
from tflite_gl.numerics import quantization as q
from tflite_gl.numerics.linear import float_weights
from tflite_gl.numerics.sequences import (
    LONGEST_SEQUENCE,
    both_directions,
    one_direction,
    recurrent_activation,
    state_of,
    time_first,
    unroll,
)

# The positions of a unidirectional node's inputs. Only a direction of a bidirectional node has the
# last two.
_WEIGHTS, _RECURRENT_WEIGHTS, _BIAS, _STATE, _AUX_INPUT, _AUX_WEIGHTS = range(1, 7)
_STEPS = f"at most {LONGEST_SEQUENCE} steps"


def _matrix(node: Node, position: int) -> Value:
    weights = node.input(position)
    require(weights.rank == 2, "its weights are not a matrix")
    return swap_last(float_weights(weights))


def _run(node: Node, x: Value, activation: int, time_major: bool, backwards: bool = False) -> Value:
    """Unrolls the RNN, updates the node's state, and returns the output of every step."""
    input_terms = matmul(time_first(x, time_major), _matrix(node, _WEIGHTS))
    _, batch, units = input_terms.shape
    if node.has_input(_AUX_WEIGHTS):
        auxiliary = time_first(node.input(_AUX_INPUT), time_major)
        input_terms = input_terms + matmul(auxiliary, _matrix(node, _AUX_WEIGHTS)).reshape(
            *input_terms.shape
        )
    bias, recurrent = node.input(_BIAS), _matrix(node, _RECURRENT_WEIGHTS)
    hidden = state_of(node, _STATE, batch, units)
    require(bias.dtype == hidden.dtype == FLOAT32, "its bias or its state is not float32")
    require(recurrent.shape == (units, units), "its weights do not fit its state")

    def step(input_term: Value) -> Value:
        nonlocal hidden
        hidden = recurrent_activation(matmul(hidden, recurrent) + input_term, activation)
        return hidden

    outputs = unroll(
        input_terms + bias.reshape(units), step, time_major=time_major, backwards=backwards
    )
    node.update(_STATE, hidden)
    return outputs


@visits("RNN", FLOAT, inputs=5, weights=[1, 2], max_version=3)
def visit_rnn_operator(node: Node) -> Value:
    x, activation = node.input(0), node.options(ActivationOptions).activation
    require(x.rank == 2, "it needs a 2-D input")
    outputs = _run(node, x.reshape(1, *x.shape), activation, time_major=True)
    return outputs.reshape(*outputs.shape[1:])


@visits(
    "UNIDIRECTIONAL_SEQUENCE_RNN", FLOAT, inputs=5, weights=[1, 2], max_version=3, limits=_STEPS
)
def visit_sequence_rnn_operator(node: Node) -> Value:
    options = node.options(SequenceRnnOptions)
    return _run(node, node.input(0), options.activation, options.time_major)


@visits(
    "BIDIRECTIONAL_SEQUENCE_RNN",
    FLOAT,
    inputs=12,
    weights=[1, 2, 5, 6, 10, 11],
    max_version=3,
    limits=f"{_STEPS}; not where the CPU kernel departs from the definition",
)
def visit_bidirectional_rnn_operator(node: Node) -> list[Value]:
    """Builds the forward and the backward RNN.

    If there is an auxiliary input but no auxiliary weights, it is the backward RNN's input.
    """
    x, auxiliary, options = node.input(0), node.optional(9), node.options(BidirectionalRnnOptions)
    forward = one_direction(node, (0, 1, 2, 3, 4, 9, 10))
    backward = one_direction(node, (0, 5, 6, 7, 8, 9, 11))
    has_aux_weights = forward.has_input(_AUX_WEIGHTS)
    require(has_aux_weights == backward.has_input(_AUX_WEIGHTS), "one direction lacks weights")
    if options.time_major:
        require(node.input(_WEIGHTS).dtype != INT8, "TFLite's kernel would repeat the sequence")
        require(auxiliary is None or auxiliary.shape == x.shape, "its two inputs differ in shape")
    else:
        require(
            auxiliary is None or has_aux_weights, "TFLite's kernel would ignore its second input"
        )
    backward_input = x if auxiliary is None or has_aux_weights else auxiliary
    return both_directions(
        _run(forward, x, options.activation, options.time_major),
        _run(backward, backward_input, options.activation, options.time_major, backwards=True),
        merged=options.merge_outputs,
    )


@visits("SVDF", f"{FLOAT} int8", inputs=5, weights=[1, 2], max_version=4)
def visit_svdf_operator(node: Node) -> Value:
    """Builds an SVDF layer.

    Each filter is a weighted sum of its latest features over time, and each unit is the sum of
    `rank` filters.
    """
    x, by_feature, by_time, bias = *map(node.input, range(3)), node.optional(3)
    options = node.options(SvdfOptions)
    require(x.rank == by_feature.rank == by_time.rank == 2, "it needs 2-D tensors")
    batch, (filters, memory) = x.shape[0], by_time.shape
    require(options.rank > 0 and filters % options.rank == 0, "its rank does not fit its filters")
    units, past = filters // options.rank, state_of(node, 4, batch, filters, memory)

    def filtered(features: Value, weights: Value) -> Value:
        latest = features.reshape(batch, filters, 1)
        state = concatenate([cut_axis(past, 2, range(1, memory)), latest], 2)
        node.update(4, state)
        products = state.astype(weights.dtype) * weights
        sums = reduce(products.reshape(batch, units, options.rank * memory), "add", [2])
        require(bias is None or bias.dtype == sums.dtype, "its bias has the wrong type")
        sums = sums.reshape(batch, units)
        return sums if bias is None else sums + bias.reshape(units)

    if x.dtype == FLOAT32:
        return recurrent_activation(
            filtered(matmul(x, _matrix(node, 1)), float_weights(by_time)), options.activation
        )
    require((by_feature.dtype, by_time.dtype) == (INT8, INT16), "its weights have the wrong types")
    # TFLite requires this activation, but applies it only through the output's range.
    require(options.activation == q.RELU, "its activation is not RELU")
    state_scale = q.affine(node.input(4)).scale
    features = matmul(x, swap_last(by_feature), q.affine(x).zero_point)
    features = q.rescale(features, q.affine(x).scale * q.affine(by_feature).scale / state_scale)
    sums = filtered(features.clip(-32768, 32767).astype(INT16), by_time.astype(INT32))
    factor = state_scale * q.affine(by_time).scale / q.affine(node.output).scale
    return q.saturate(q.rescale(sums, factor), node.output)
