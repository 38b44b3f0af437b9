"""Visitors for matrix multiplication."""

from dataclasses import dataclass

from tflite_gl.abi.named_options import read_named
from tflite_gl.abi.options import BatchMatmulOptions, FullyConnectedOptions
from tflite_gl.dispatcher.node import Node
from tflite_gl.dispatcher.table import FLOAT, QUANTIZED, visits
from tflite_gl.errors import require
from tflite_gl.graph.algebra import matmul
from tflite_gl.graph.movement import swap_last
from tflite_gl.graph.value import Value
from tflite_gl.kernels.logical.functions import Function
from tflite_gl.kernels.logical.tensor import FLOAT32, INT32
from tflite_gl.numerics.hadamard import hadamard
from tflite_gl.numerics.linear import apply_weights, float_weights, integer_sums
from tflite_gl.numerics.quantization import NO_ACTIVATION, TANH, rescale_as_double


@visits(
    "FULLY_CONNECTED",
    f"{FLOAT} {QUANTIZED}",
    inputs=(2, 3),
    weights=[1],
    max_version=17,
    limits="no shuffled weights, and no `quant_spec`",
)
def visit_fully_connected_operator(node: Node) -> Value:
    x, weights, options = node.input(0), node.input(1), node.options(FullyConnectedOptions)
    require(options.weights_format == 0, "its weights are shuffled")
    # A quant_spec changes the meaning of the weights and activations, by unpublished rules.
    require(not options.quant_spec, "it has a quant_spec")
    require(weights.rank == 2 and weights.shape[1] > 0, "its weights are not a matrix")
    depth = weights.shape[1]
    leading = x.shape[:-1] if options.keep_num_dims else (x.size // depth,)

    def contract(x: Value, weights: Value, zero_point: int) -> Value:
        return matmul(x.reshape(*leading, depth), swap_last(weights), zero_point)

    operands = x, weights, node.optional(2)
    if options.activation == TANH:
        require(x.dtype == FLOAT32, "it fuses TANH into integer arithmetic")
        sums = apply_weights(node, operands, contract, NO_ACTIVATION)
        return sums.apply(Function.HYPERBOLIC_TANGENT)
    return apply_weights(node, operands, contract, options.activation, rescale_as_double)


@visits("BATCH_MATMUL", f"{FLOAT} int8 int16", inputs=2, weights=[1], max_version=5)
def visit_batch_matmul_operator(node: Node) -> Value:
    (x, y), options = node.inputs, node.options(BatchMatmulOptions)
    require(min(x.rank, y.rank) >= 2, "it needs matrices")

    def contract(x: Value, y: Value, zero_point: int) -> Value:
        left, right = swap_last(x) if options.adj_x else x, swap_last(y) if options.adj_y else y
        return matmul(left, right, zero_point)

    if x.dtype == FLOAT32:
        return contract(x, float_weights(y), 0)
    if node.output.dtype == INT32:
        return integer_sums(x, y, contract).astype(INT32)
    return apply_weights(node, (x, y, None), contract, NO_ACTIVATION)


@dataclass(frozen=True)
class _HadamardOptions:
    hadamard_size: int


@visits("aeq.hadamard_rotation", FLOAT, custom=True)
def visit_hadamard_rotation_operator(node: Node) -> Value:
    """Builds a Hadamard transform. Like TFLite's kernel, it ignores `random_binary_vector`."""
    x, size = node.input(0), read_named(_HadamardOptions, node.info.custom_options).hadamard_size
    require(size > 0 and size.bit_count() == 1, "its size is not a power of two")
    require(x.rank in (2, 3) and x.shape[-1] % size == 0, "its size does not fit its input")
    return hadamard(x, size)
