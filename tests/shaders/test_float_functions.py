"""Tests the cases that GLSL leaves undefined, but that C defines."""

import numpy as np
import pytest

from kit.data import convolution, tensor, values
from kit.models import Graph, T, const, result, single
from support.running import delegated, reference, run

SPECIAL = [0, 0.5, 1, 1.5, 2.5, 3, 13.24, 50, 88, 90, 1000, 1e-3, 1e-8, 1e-30, 1e30, np.inf]
EDGES = np.float32([*SPECIAL, *(-x for x in SPECIAL), np.nan])


def assert_same_elements(graph, share=1e-5, floor=1e-36):
    """Asserts that each element has a small relative error against the reference kernels."""
    (actual,), (expected,) = (run(load(graph), graph.feeds) for load in (delegated, reference))
    np.testing.assert_allclose(actual, expected, rtol=share, atol=floor)


@pytest.mark.parametrize(
    "op",
    [
        "TANH",
        "EXP",
        "LOG",
        "SQRT",
        "RSQRT",
        "ELU",
        "ROUND",
        "FLOOR",
        "CEIL",
        "RELU",
        "RELU6",
        "SIGN",
        "ABS",
        "LEAKY_RELU",
    ],
)
def test_functions_at_their_edges(op):
    assert_same_elements(single(op, EDGES, **({"alpha": 0.2} if op == "LEAKY_RELU" else {})))


ARITHMETIC = "ADD SUB MUL DIV SQUARED_DIFFERENCE MAXIMUM MINIMUM FLOOR_MOD ATAN2"
COMPARISONS = "EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL"


@pytest.mark.parametrize("op", f"{ARITHMETIC} {COMPARISONS}".split())
def test_a_value_that_meets_itself_is_not_folded_away(op):
    """A compiler may assume that x - x is 0, and that x == x. Models test for NaN in those ways."""
    graph, x = Graph(), T(EDGES)
    dtype = "bool" if op in COMPARISONS.split() else "float32"
    graph.op(op, x, x, out=result(dtype))
    assert_same_elements(graph)


def test_a_value_plus_its_negation_is_not_folded_away():
    graph, x = Graph(), T(EDGES)
    graph.op("ADD", x, graph.op("NEG", x))
    assert_same_elements(graph)


def test_logistic_saturates():
    assert_same_elements(single("LOGISTIC", EDGES), floor=1e-7)


@pytest.mark.parametrize("approximate", [False, True])
def test_gelu_of_large_arguments(approximate):
    finite = EDGES[np.abs(EDGES) < 1e4]
    assert_same_elements(single("GELU", finite, approximate=approximate), floor=1e-6)


@pytest.mark.parametrize("op", ["SIN", "COS"])
def test_waves_many_turns_from_zero(op):
    assert_same_elements(single(op, values((999,), low=-8000, high=8000)), floor=1e-6)


@pytest.mark.parametrize("op", ["POW", "ATAN2", "DIV", "MAXIMUM", "MINIMUM", "ADD", "MUL"])
def test_pairs_of_edges(op):
    edges = np.float32([0, -0.0, 0.5, -0.5, 1, -1, 2, -2, 3, -3, 20, np.inf, -np.inf])
    assert_same_elements(single(op, *(grid.copy() for grid in np.meshgrid(edges, edges))))


@pytest.mark.parametrize("op", ["FLOOR_DIV", "FLOOR_MOD"])
def test_floor_division_is_exact_at_whole_quotients(op):
    divisors = np.float32([0.1, -0.1, 3, -3, 7, 0.7, 49, 1e-3])[:, None]
    assert_same_elements(
        single(op, divisors * np.arange(-200, 200, dtype=np.float32), divisors), 0, 0
    )


@pytest.mark.parametrize("scale", [0.1, 0.037, 3.0, 1 / 255])
def test_quantize_rounds_halves_as_the_cpu_does(scale):
    halves = np.arange(-300, 300, dtype=np.float32) * np.float32(scale / 2)
    assert_same_elements(single("QUANTIZE", halves, out=result("int8", scale, 3)), 0, 0)


def test_cast_to_float16_rounds_to_even():
    x = np.float32([*EDGES, 65504, 65519, 65520, 6e-8, 3e-5, 1 + 2**-11, 1 + 3 * 2**-11])
    with np.errstate(over="ignore"):
        expected = x.astype(np.float16)
    graph = single("CAST", x, out=result("float16"))
    np.testing.assert_array_equal(run(delegated(graph), graph.feeds)[0], expected)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "int32", "uint32", "int64"])
def test_cast_to_integers_saturates(dtype):
    assert_same_elements(single("CAST", EDGES, out=result(dtype)), 0, 0)


@pytest.mark.parametrize("channels", [1, 3, 5])
@pytest.mark.parametrize("reader", ["CONV_2D", "SUM", "REDUCE_MAX", "SOFTMAX", "RESHAPE"])
def test_a_nan_in_spare_lanes_reaches_no_result(reader, channels):
    graph, x = Graph(), tensor((1, 4, 4, channels), low=1)
    # Spare lanes compute 0 / 0 here. As an output too, the tensor has to be stored.
    poisoned = graph.op("DIV", x, graph.op("SQRT", x))
    if reader == "CONV_2D":
        last = convolution(graph, poisoned, channels, 2)
    elif reader == "SOFTMAX":
        last = graph.op(reader, poisoned, beta=1.0)
    else:
        last = graph.op(reader, poisoned, const([-1], np.int32))
    graph.outputs = [last, poisoned]
    (actual, _), (expected, _) = (run(load(graph), graph.feeds) for load in (delegated, reference))
    np.testing.assert_allclose(actual, expected, atol=1e-5, equal_nan=False)
