"""A gather's index arithmetic is fused, and its range check goes only where it is proved."""

import numpy as np
import pytest

from kit.data import tensor, values
from kit.models import Graph, T, const, result
from support.patterns import scalar
from support.running import check, delegated, kernels, plan_of, run

SIZE = 6


def compare(graph, op, a, b):
    return graph.op(op, a, b, out=result("bool"))


def to_int(graph, x, dtype="int32"):
    return graph.op("CAST", x, out=result(dtype))


def selected(graph, x, low=("GREATER_EQUAL", 0), high=("LESS", SIZE), tested=None):
    """Returns the index where a bounds test passes and 0 elsewhere, as in PyTorch's grid_sample."""
    x = graph.op("FLOOR", x)
    tests = (compare(graph, op, tested or x, scalar(bound)) for op, bound in (low, high))
    inside = graph.op("LOGICAL_AND", *tests)
    index = graph.op("SELECT_V2", inside, to_int(graph, x), 0, out=result("int32"))
    wrapped = graph.op("ADD", index, SIZE)
    return graph.op("SELECT", compare(graph, "LESS", index, 0), wrapped, index, out=result("int32"))


def clamped(graph, x, high=SIZE - 1):
    return graph.op("MINIMUM", graph.op("MAXIMUM", x, scalar(0)), scalar(high))


def gather_by(index_of, positions):
    graph = Graph()
    graph.op("GATHER", const(values((SIZE, 8))), index_of(graph, T(np.float32(positions))))
    return graph


SAFE = {
    "selected": selected,
    "clamped": lambda g, x: to_int(g, clamped(g, x)),
    "clamped, in int64": lambda g, x: to_int(g, clamped(g, x), "int64"),
    "the next one": lambda g, x: g.op("ADD", to_int(g, g.op("FLOOR", clamped(g, x, SIZE - 2))), 1),
}
# Each is one step from a safe form, and has an input that takes it out of range.
UNSAFE = {
    "the bound is inclusive": (lambda g, x: selected(g, x, high=("LESS_EQUAL", SIZE)), SIZE),
    "too far below": (lambda g, x: selected(g, x, low=("GREATER_EQUAL", -SIZE - 1)), -SIZE - 1),
    "another value is tested": (lambda g, x: selected(g, x, tested=g.op("TANH", x)), 99),
    "another element is tested": (
        lambda g, x: selected(g, x, tested=g.op("REVERSE_V2", g.op("FLOOR", x), [0])),
        99,
    ),
    "the next one": (lambda g, x: g.op("ADD", to_int(g, clamped(g, x)), 1), 99),
    "a clip keeps a NaN": (lambda g, x: to_int(g, g.op("RELU_0_TO_1", x)), np.nan),
    "a product wraps around": (
        lambda g, x: g.op("MINIMUM", g.op("MUL", to_int(g, clamped(g, x)), 2**30), 3),
        2,
    ),
}


@pytest.mark.parametrize("form", SAFE)
def test_indices_that_are_proved_in_range_take_no_dispatch(form):
    assert kernels(gather_by(SAFE[form], [-7.5, -0.5, 0, 2.5, 5.9, 6, 1e9])) == ["gather"]


@pytest.mark.parametrize("form", UNSAFE)
def test_indices_that_may_be_out_of_range_are_still_checked(form):
    index_of, position = UNSAFE[form]
    graph = gather_by(index_of, [position, 1])
    with pytest.raises(RuntimeError, match="index out of bounds"):
        run(delegated(graph), graph.feeds)


def test_bilinear_sampling_is_one_dispatch():
    graph, image, total = Graph(), tensor((SIZE, SIZE)), None
    y, x = (T(4 * values((5, 7), seed=seed) + 2) for seed in (1, 2))
    for row, column in np.ndindex(2, 2):
        corner = (graph.op("ADD", y, scalar(row)), graph.op("ADD", x, scalar(column)))
        columns = [graph.op("RESHAPE", selected(graph, each), [5, 7, 1]) for each in corner]
        picked = graph.op("GATHER_ND", image, graph.op("CONCATENATION", *columns, axis=2))
        weighed = graph.op("MUL", picked, graph.op("MUL", *corner))
        total = graph.op("ADD", total, weighed) if total else weighed
    assert kernels(graph) == ["elementwise"]


def test_all_coordinates_share_one_check():
    graph = Graph()
    graph.op("GATHER_ND", tensor((4, 5, 6, 8)), T(values((9, 7, 3), "int32", 0, 3)))
    assert sorted(kernels(graph)) == ["gather", "reduce"]


@pytest.mark.parametrize("op", ["TOPK_V2", "ARG_MAX"])
def test_the_indices_of_the_best_scores_need_no_check(op):
    def gather_from(rows):
        graph, scores, indices = Graph(), tensor((2, SIZE)), result("int32")
        if op == "TOPK_V2":
            graph.op(op, scores, 3, out=[result(), indices])
        else:
            graph.op(op, scores, 1, out=indices, outputType=2)
        graph.op("GATHER", tensor((rows, 8)), indices)
        return graph

    assert len(plan_of(gather_from(SIZE)).dispatches) < len(plan_of(gather_from(5)).dispatches)
    check(gather_from(SIZE))
