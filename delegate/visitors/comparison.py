"""Visitors for comparisons, logic and selection."""

import itertools
import operator
from collections.abc import Callable

from tflite_gl.abi.options import BucketizeOptions
from tflite_gl.dispatcher.node import Node
from tflite_gl.dispatcher.table import ANY_TYPE, FLOAT, FLOATS, QUANTIZED, visits
from tflite_gl.errors import require
from tflite_gl.graph.value import Value
from tflite_gl.kernels.logical.tensor import BOOL, FLOAT32
from tflite_gl.numerics import quantization as q
from tflite_gl.numerics.sorting import count_not_above

_ORDERED = f"{FLOATS} {QUANTIZED} int32 int64"
_RELATIONS: dict[str, Callable[[Value, Value], Value]] = {
    "EQUAL": Value.equal,
    "NOT_EQUAL": Value.unequal,
    "LESS": operator.lt,
    "LESS_EQUAL": operator.le,
    "GREATER": operator.gt,
    "GREATER_EQUAL": operator.ge,
}


@visits("EQUAL NOT_EQUAL", f"{_ORDERED} bool", inputs=2, max_version=5)
@visits("LESS LESS_EQUAL GREATER GREATER_EQUAL", _ORDERED, inputs=2, max_version=3)
def visit_comparison_operator(node: Node) -> Value:
    a, b = node.operands()
    compares_reals = a.dtype.itemsize == 1 or node.op in ("EQUAL", "NOT_EQUAL")
    if q.is_quantized(a) and compares_reals:
        # TFLite compares the real values after rounding them to multiples of 1/256.
        a, b = (q.rescale(q.centred(x) << 8, q.affine(x).scale) for x in (a, b))
    return _RELATIONS[node.op](a, b)


@visits("LOGICAL_AND LOGICAL_OR", "bool", inputs=2)
def visit_logical_operator(node: Node) -> Value:
    a, b = node.operands()
    return a & b if node.op == "LOGICAL_AND" else a | b


@visits("LOGICAL_NOT", "bool")
def visit_logical_not_operator(node: Node) -> Value:
    return node.input(0).equal(False)


@visits("SELECT SELECT_V2", ANY_TYPE, inputs=3, typed_input=1, max_version=4)
def visit_select_operator(node: Node) -> Value:
    condition, a, b = node.inputs
    require(condition.dtype == BOOL and a.dtype == b.dtype, "its inputs have the wrong types")
    if condition.size == a.size == b.size == 1 and all(n == 1 for n in node.output.shape):
        # For single elements, TFLite keeps whichever rank the model declares.
        return condition.choose(a, b).reshape(*node.output.shape)
    if node.op == "SELECT":
        by_rows = condition.shape in ((), a.shape[:1], a.shape)
        require(by_rows and a.shape == b.shape, "its inputs' shapes do not fit")
        condition = condition.reshape(*condition.shape, *[1] * (a.rank - condition.rank))
    return condition.choose(a, b)


@visits("BUCKETIZE", f"{FLOAT} int32 int64")
def visit_bucketize_operator(node: Node) -> Value:
    boundaries = node.options(BucketizeOptions).boundaries
    require(all(a <= b for a, b in itertools.pairwise(boundaries)), "its boundaries are not sorted")
    return count_not_above(
        node.builder.constant(boundaries, FLOAT32), node.input(0).astype(FLOAT32)
    )
