"""Chooses the tensors that precision="fp16" stores as fp16.

These are tensors declared in the model that come from a convolution or matmul, and reach the next
one through bounded elementwise ops. Masks, squares, sums and divisors stay fp32.
"""

import math

from tflite_gl.graph.statements import Graph, Statement
from tflite_gl.kernels.logical.attention import Attention
from tflite_gl.kernels.logical.bounds import is_bounded, magnitude
from tflite_gl.kernels.logical.expression import Call, terms
from tflite_gl.kernels.logical.functions import Function
from tflite_gl.kernels.logical.normalization import Normalization
from tflite_gl.kernels.logical.operations import (
    Concatenation,
    Depthwise,
    Elementwise,
    Gemm,
    Pool,
    Resize,
)
from tflite_gl.kernels.logical.prologue import GemvWithPrologue
from tflite_gl.kernels.logical.recurrence import Recurrence
from tflite_gl.kernels.logical.separable import SeparableConvolution
from tflite_gl.kernels.logical.tensor import FLOAT32, Tensor

_SUMS = Gemm | Depthwise | SeparableConvolution
_LARGEST_HALF = 65504
# We assume that a layer's activations stay below this. Its square does not fit fp16.
_USUAL_ACTIVATION = 256
# These functions depend on an argument's fraction or phase, which fp16 loses for large values.
_NEEDS_EVERY_BIT = frozenset(
    (
        *(Function.TO_INT, Function.TO_UINT, Function.TO_LONG),
        *(Function.FLOOR, Function.CEIL, Function.ROUND_HALF_EVEN, Function.ROUND_HALF_AWAY),
        *(Function.SINE, Function.COSINE, Function.REMAINDER),
    )
)


def choose_fp16_tensors(graph: Graph, exact: set[Tensor]) -> set[Tensor]:
    sensitive, fp16_tensors = exact | _sensitive_tensors(graph), set[Tensor]()
    sizes: dict[Tensor, float] = {}
    for statement in graph.statements:
        output, read = statement.output, statement.copied
        sizes[output] = _usual_size(statement, sizes)
        # Storing one row as fp16 saves nothing, and if it is a gate its error reaches every pixel.
        may_round = output in graph.declared and output not in sensitive and output.rows > 1
        loses_nothing = read is not None and read.tensor in fp16_tensors and not read.padded
        if output.dtype == FLOAT32 and (
            loses_nothing or (may_round and sizes[output] <= _LARGEST_HALF)
        ):
            fp16_tensors.add(output)
    return fp16_tensors - set(graph.outputs)


def find_exact_tensors(graph: Graph) -> set[Tensor]:
    """Returns the tensors that an op such as a rounding, remainder, sine or cosine depends on.

    These ops need every bit of their argument, so the tensors and their weights stay fp32.
    """
    exact: set[Tensor] = set()
    for statement in reversed(graph.statements):
        calls = (call for call in _calls_in(statement) if call.function in _NEEDS_EVERY_BIT)
        if statement.output in exact or any(c.arguments[0].dtype.kind == "f" for c in calls):
            exact.update([statement.output, *statement.inputs])
    return exact


def _calls_in(statement: Statement) -> list[Call]:
    roots = (*statement.operation.expressions, statement.epilogue)
    return [term for root in roots for term in terms(root) if isinstance(term, Call)]


def _usual_size(statement: Statement, sizes: dict[Tensor, float]) -> float:
    def size_of(tensor: Tensor) -> float:
        return sizes.get(tensor, math.inf)

    operation, result = statement.operation, math.inf
    if isinstance(operation, _SUMS):
        result = _USUAL_ACTIVATION
    elif isinstance(operation, Elementwise):
        result = magnitude(operation.expression, size_of)
    elif isinstance(operation, Concatenation):
        result = max(map(size_of, operation.pieces))
    elif isinstance(operation, Resize):
        result = size_of(operation.source)
    elif isinstance(operation, Pool):
        result = size_of(operation.source) * (
            operation.window.taps if operation.combine == "add" else 1
        )
    return magnitude(statement.epilogue, size_of, result)


def _sensitive_tensors(graph: Graph) -> set[Tensor]:
    """Returns the tensors whose fp16 rounding error a later op could amplify.

    These reach an op such as a division, square root or comparison with no GEMM in between.
    """
    sensitive: set[Tensor] = set()
    for statement in reversed(graph.statements):
        operation = statement.operation
        is_bounded_throughout = all(is_bounded(call.function) for call in _calls_in(statement))
        if (
            not is_bounded_throughout
            or isinstance(operation, Normalization | Attention | GemvWithPrologue | Recurrence)
            or statement.output in sensitive
        ):
            summed = operation.whole_inputs if isinstance(operation, _SUMS) else ()
            sensitive.update(tensor for tensor in statement.inputs if tensor not in summed)
    return sensitive
