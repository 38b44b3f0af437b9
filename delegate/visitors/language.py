"""Visitors for the custom ops of litert-torch's language models."""

from dataclasses import dataclass, replace

from tflite_gl.abi.named_options import read_named
from tflite_gl.dispatcher.node import Node
from tflite_gl.dispatcher.table import FLOAT, visits
from tflite_gl.errors import require, require_fit
from tflite_gl.graph.algebra import fail_if, reduce
from tflite_gl.graph.movement import concatenate, cut_axis, look_up, repeat, take, transpose
from tflite_gl.graph.value import Value
from tflite_gl.graph.weights import SMALLEST_BLOCK, in_pieces
from tflite_gl.kernels.logical.constants import Stored
from tflite_gl.kernels.logical.operations import RoutedMatMul
from tflite_gl.kernels.logical.tensor import FLOAT32, INT8, INT32, UINT8, Tensor
from tflite_gl.kernels.target import MAX_STEPS
from tflite_gl.numerics.activations import gelu
from tflite_gl.numerics.delta_rule import Tokens, gated_delta_rule
from tflite_gl.numerics.indices import is_proved_within


@visits("gated_delta_update", FLOAT, inputs=6, custom=True)
def visit_gated_delta_update_operator(node: Node) -> list[Value]:
    queries, keys, values, beta, log_decay, state = node.operands()
    require(queries.rank == values.rank == 4, "it needs 4-D queries and values")
    (batch, heads, count, depth), (_, key_heads, _, key_depth) = values.shape, keys.shape[:4]
    require(values.size and keys.size, "an input is empty")
    require_fit(
        queries.shape == keys.shape == (batch, key_heads, count, key_depth)
        and heads % key_heads == 0
        and beta.shape == log_decay.shape == values.shape[:3]
        and state.shape == (batch, heads, key_depth, depth),
        "its inputs' shapes are incompatible",
    )
    queries, keys = (repeat(each, (1, heads // key_heads, 1, 1)) for each in (queries, keys))
    rows = batch * heads * count
    given = (queries, keys, values, beta, log_decay)
    tokens = Tokens(*(each.reshape(batch * heads, count, each.size // rows) for each in given))
    outputs, after = gated_delta_rule(tokens, state.reshape(batch * heads, key_depth, depth))
    return [outputs.reshape(*values.shape), after.reshape(*state.shape)]


@dataclass(frozen=True)
class _MoeOptions:
    num_experts: int
    num_active_experts: int
    model_dim: int
    hidden_dim: int
    weight_type: str
    activation: str = "gelu"


@visits(
    "moe",
    FLOAT,
    inputs=(7, 10),
    custom=True,
    limits=f"constant weights; int4 in blocks of a power of two, from {SMALLEST_BLOCK}",
)
def visit_moe_operator(node: Node) -> Value:
    """Builds a mixture of experts, where each token goes through its chosen experts' gated MLPs."""
    options, inputs = read_named(_MoeOptions, node.info.custom_options), node.inputs
    x, routing_weights, chosen, *layers, expert_scales = inputs
    count, active, depth = options.num_experts, options.num_active_experts, options.model_dim
    require(options.weight_type in ("fp32", "int8", "int4"), "its weights' type is unknown")
    require(options.activation in ("gelu", "gelu_tanh"), "its activation is unknown")
    require(len(layers) == (3 if options.weight_type == "fp32" else 6), "it lacks an input")
    require(0 < active <= count and min(depth, options.hidden_dim) > 0, "its sizes are invalid")
    require(max(depth, options.hidden_dim) <= 4 * MAX_STEPS, "its layers are too wide")
    require(routing_weights.dtype == expert_scales.dtype == FLOAT32, "its scales are not float32")
    require(chosen.dtype == INT32 and expert_scales.size == count, "its routing is invalid")
    tokens = x.size // depth
    require_fit(
        x.size == tokens * depth > 0 and routing_weights.size == chosen.size == tokens * active,
        "its inputs' shapes are incompatible",
    )

    experts = chosen.reshape(tokens * active, 1)
    if not is_proved_within(experts, count):
        fail_if((experts < -count) | (experts >= count), "an expert's index is out of range")
        experts = (experts < 0).choose(experts + count, experts).clip(0, count - 1)

    def layer(number: int, rows: Value, outputs: int) -> Value:
        weights, *scales = layers[number * len(layers) // 3 :][: len(layers) // 3]
        shape = (outputs, count, rows.shape[1])
        return _routed_matmul(
            rows, experts, _expert_weights(weights, shape, options.weight_type), *scales
        )

    rows = repeat(x.reshape(tokens, depth), (active, 1))
    gate, up = (layer(number, rows, options.hidden_dim) for number in (0, 1))
    results = layer(2, gelu(gate, by_tanh=options.activation == "gelu_tanh") * up, depth)
    results = results * (look_up(expert_scales, experts) * routing_weights.reshape(*experts.shape))
    return reduce(results.reshape(tokens, active, depth), "add", [1]).reshape(*x.shape)


def _expert_weights(weights: Value, shape: tuple[int, int, int], kind: str) -> Value:
    """Returns the weights [outputs, experts, depth] as [experts, depth, outputs]."""
    constant = weights.tensor.constant
    require(constant, "its weights are not constant")
    require(weights.dtype == (FLOAT32 if kind == "fp32" else INT8), "its weights' type is wrong")
    if kind == "int4" and isinstance(constant, Stored) and constant.bits is None:
        # The tensor is declared as int8, but each byte holds two int4 weights.
        pairs = constant.elements.view(UINT8)
        constant = replace(constant, elements=pairs, size=2 * constant.size, bits=4)
        weights = Value(weights.builder, Tensor((constant.size,), INT8, constant))
    return transpose(weights.reshape(*shape), (1, 2, 0))


def _routed_matmul(
    rows: Value, experts: Value, weights: Value, scales: Value | None = None
) -> Value:
    """Multiplies each row by the weights of its own expert, and applies their scales."""
    count, depth, outputs = weights.shape
    blocks = scales.size // (count * outputs) if scales is not None else 1
    if scales is not None:
        require(
            scales.is_constant and scales.dtype == FLOAT32, "its scales are not constant floats"
        )
        block = depth // max(blocks, 1)
        is_regular = block * blocks == depth and block >= SMALLEST_BLOCK and block.bit_count() == 1
        require(blocks == 1 or is_regular, f"its blocks of {block} weights are not supported")
        scales = transpose(scales.reshape(outputs, count * blocks), (1, 0))
    sums, first = [], 0
    for piece in in_pieces(weights):
        own = range(first, first := first + piece.shape[2])
        by_block = cut_axis(scales, 1, own).tensor if scales is not None and blocks > 1 else None
        matmul = RoutedMatMul(
            source=rows.tensor, weights=piece.tensor, block_scales=by_block, experts=experts.tensor
        )
        sums.append(rows.builder.compute(matmul))
    whole = concatenate(sums, 1)
    if scales is None or blocks > 1:
        return whole
    return whole * take(scales, 1, experts.reshape(experts.size))
