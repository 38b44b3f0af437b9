"""Tests the text of `str(graph)` and of `inspect --graph`."""

import numpy as np

from kit.data import tensor
from kit.models import Graph, const
from support.running import delegated
from tflite_gl.compiler import passes


def texts_of(model):
    """Returns the graph's text after each stage."""
    texts = {}
    with passes.observed_by(lambda stage, graph: texts.update({stage: str(graph)})):
        delegated(model).allocate_tensors()
    return texts


def test_a_graph_has_one_line_for_each_statement():
    model = Graph()
    sums = model.op("BATCH_MATMUL", tensor((1, 2, 4)), const(np.full((1, 4, 8), 0.123, np.float32)))
    model.op("MAXIMUM", model.op("TRANSPOSE", model.op("ABS", sums), [0, 2, 1]), np.float32([1, 2]))
    assert texts_of(model)["kernels"].splitlines() == [
        "t0: float32[1, 2, 4] = input",
        "t1: float32[2] = input",
        "t2: float32[1, 2, 8] = abs(MatMul(source=t0, weights=float32[1, 4, 8]))"
        "  # BATCH_MATMUL (node 0), ABS (node 1)",
        "t3: float32[1, 8, 2] = first_if_greater(t2{8:1, 2:8}, t1{8:0, 2:1})"
        "  # TRANSPOSE (node 2), MAXIMUM (node 3)",
        "return t3",
    ]


def test_a_term_that_is_used_twice_is_written_once():
    model, x = Graph(), tensor((2, 4))
    for _ in range(12):
        x = model.op("MUL", x, x)
    texts = texts_of(model)
    assert texts[passes.FIRST_STAGE].count("\n") == 1 + 2 * 12
    assert texts["kernels"].count("multiply") == 12
