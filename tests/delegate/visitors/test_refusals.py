"""Tests that a node which the GPU cannot compute correctly stays on the CPU, with a reason."""

from dataclasses import replace

import numpy as np
import pytest

from kit.data import convolution, sparse, tensor, values, with_cpu_node
from kit.models import Graph, T, const, result, single
from support.cases import CASES
from support.cases.registry import NEWER_THAN_2_14
from support.running import delegated, refusal
from tflite_gl import GLDelegate
from tflite_gl.visitors import VISITORS


def test_an_unsupported_op_splits_the_model():
    report = refusal(with_cpu_node())
    assert "2 of 3 nodes on the GPU, in 2 partitions" in report
    assert "SEGMENT_SUM (node 1): there is no GPU kernel" in report


def test_an_unsupported_type():
    assert "type float64" in refusal(single("CAST", values((3,), "float64"), out=result()))


def test_an_unsupported_option():
    assert "fused activation 5" in refusal(
        single("ADD", values((3,)), values((3,)), fusedActivationFunction=5)
    )


def test_an_unknown_version(monkeypatch):
    monkeypatch.setitem(VISITORS, "TANH", replace(VISITORS["TANH"], max_version=1))
    assert "version 2" in refusal(single("TANH", values((3,)), version=2))


@pytest.mark.parametrize("kind", [IndexError, ValueError, KeyError, TypeError, AssertionError])
def test_a_bug_in_a_visitor_is_reported_as_ours(kind, monkeypatch, visitor_bugs):
    def visit(node):
        raise kind("off by one")

    monkeypatch.setitem(VISITORS, "TANH", replace(VISITORS["TANH"], visit=visit))
    report = refusal(single("TANH", values((3,))))
    assert "a bug in tflite-gl" in report
    assert f"{kind.__name__} at test_refusals.py" in report
    assert {type(cause) for cause in visitor_bugs} == {kind}
    visitor_bugs.clear()


def test_a_shape_that_depends_on_data():
    assert "only known at run time" in refusal(single("TILE", values((2, 3)), np.int32([2, 1])))


@pytest.mark.parametrize("exclude", ["TANH", "tanh,RELU", ["TANH"], {"TANH"}])
def test_excluded_ops(exclude):
    assert "TANH (node 0): it is excluded" in refusal(single("TANH", values((3,))), exclude=exclude)


def test_strict_names_the_op_and_the_reason():
    with pytest.raises(RuntimeError, match=r"SEGMENT_SUM \(node 1\): there is no GPU kernel"):
        delegated(with_cpu_node())


@pytest.mark.parametrize(
    "op",
    [op for op, v in VISITORS.items() if "float16" in v.types and op not in NEWER_THAN_2_14],
)
def test_strict_raises_on_a_model_of_half_floats(op):
    with pytest.raises(RuntimeError, match=op):
        delegated(CASES[op](op, "float16").graph, exclude=op)


def test_weights_that_only_the_cpu_reads_are_decoded_there():
    graph = Graph()
    weights = graph.op("DEQUANTIZE", const(values((4, 3), "float16")), out=result())
    graph.op("TANH", graph.op("FULLY_CONNECTED", tensor((2, 3)), weights, None))
    assert "DEQUANTIZE (node 0): it decodes weights" in refusal(graph, exclude="FULLY_CONNECTED")


def reason_for(graph):
    """Returns the delegate's report without running the graph, which the CPU could not run."""
    delegate = GLDelegate()
    interpreter = delegated(graph, delegate)
    assert interpreter.get_input_details() is not None
    return delegate.report()


def _bad_convolution(**changes):
    graph = Graph()
    convolution(graph, tensor((1, 4, 4, 3)), 3, 4)
    graph.ops[0].options |= changes
    return graph


def _bad_sparsity(edit):
    return single("DENSIFY", sparse(values((4, 8)), 4, edit), out=result())


@pytest.mark.parametrize(
    ("graph", "words"),
    [
        (single("TRANSPOSE", values((2, 3)), [0, 0]), "no permutation"),
        (single("TRANSPOSE", values((2, 3)), [0, 7]), "axis 7 is out of range"),
        (single("SUM", values((2, 3)), [-3]), "axis -3 is out of range"),
        (single("SLICE", values((2, 3)), [1, 1], [2, 2]), "leaves the input"),
        (single("STRIDED_SLICE", values((2, 3)), [0], [2], [0]), "stride is zero"),
        (single("RESHAPE", values((2, 3)), [4, 2]), "cannot become"),
        (single("PAD", values((2, 3)), [[-1, 0], [0, 0]]), "padding is invalid"),
        (single("ADD", values((2, 3)), values((4,))), "do not broadcast"),
        (single("GATHER", values((2, 3)), [5]), "out of bounds"),
        (single("TANH", values((3,)), out=result("int32")), "output is int32"),
        (single("RELU", T(values((3,), "int8"), 0.0)), "lacks its quantization"),
        (single("RELU", T(values((3,), "int8"), 1.0, 300)), "zero point is outside"),
        (_bad_convolution(strideW=0), "not positive"),
        (_bad_convolution(dilationHFactor=2**30), "too large"),
        (_bad_sparsity(lambda levels: levels[1].arrayIndices.values.fill(2)), "out of range"),
        (_bad_sparsity(lambda levels: levels[1].arraySegments.values.fill(9)), "do not cover"),
        (_bad_sparsity(lambda levels: setattr(levels[2], "denseSize", 3)), "do not tile"),
    ],
    ids=lambda value: value if isinstance(value, str) else value.ops[0].name,
)
def test_malformed_nodes_are_not_claimed(graph, words):
    assert words in reason_for(graph)


@pytest.mark.parametrize(
    ("graph", "position"),
    [
        (single("ADD", values((3,)), None), 1),
        (single("MUL", None, values((3,)), out=result()), 0),
        (single("LEAKY_RELU", None, out=result(), alpha=0.3), 0),
        (single("DEPTH_TO_SPACE", None, out=result(), blockSize=2), 0),
        (single("FULLY_CONNECTED", values((2, 3)), None, None), 1),
    ],
    ids=lambda value: value if isinstance(value, int) else value.ops[0].name,
)
def test_a_node_that_lacks_a_required_input_never_reaches_xnnpack(graph, position):
    words = rf"malformed: {graph.ops[0].name} \(node 0\) lacks its input {position}"
    with pytest.raises(RuntimeError, match=words):
        delegated(graph, GLDelegate())
