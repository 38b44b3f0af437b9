"""Tests StableHLO's general forms of gather, scatter, pad and windowed reduction."""

import numpy as np
import pytest

from kit.data import tensor, values
from kit.models import const, single
from support.cases import CASES, stablehlo
from support.cases.stablehlo import ADD, ALL, ANY, KERNELS, MAXIMUM, MINIMUM, MULTIPLY
from support.running import assert_each_close, litert, reference, run
from tflite_gl import GLDelegate


def check(graph):
    content, feeds = graph.build(), graph.feeds
    ours = litert.Interpreter(
        model_content=content, experimental_delegates=[GLDelegate(strict=True)]
    )
    assert_each_close(run(ours, feeds), run(reference(content, KERNELS), feeds))


@pytest.mark.parametrize(
    ("dtype", "function"),
    [
        *(("float32", function) for function in (MULTIPLY, MINIMUM, MAXIMUM)),
        *(("int8", function) for function in (MULTIPLY, MAXIMUM, ALL)),
        ("int64", MINIMUM),
        ("bool", ANY),
    ],
)
def test_window_functions(dtype, function):
    check(stablehlo.reduce_window(dtype, function, const(function != ANY, dtype)))


def test_a_window_larger_than_its_input_gives_nothing():
    window = (const(numbers, np.int64) for numbers in ([4, 2], [1, 1], [1, 1]))
    check(single("REDUCE_WINDOW", tensor((3, 5)), tensor(()), *window, reduceFunction=ADD))


def test_a_pad_that_crops_all_of_its_input():
    edges = {"edgePaddingLow": [-7, 1], "edgePaddingHigh": [4, -2], "interiorPadding": [1, 3]}
    check(single("STABLEHLO_PAD", tensor((3, 5)), tensor(()), **edges))


@pytest.mark.parametrize(
    ("indices", "vector_axis", "starts", "collapsed", "offsets", "sizes"),
    [
        ((7, 1), 1, [0], [0], [1, 2], [1, 5, 6]),
        ((3, 2, 3), 2, [2, 0, 1], [0, 1, 2], [], [1, 1, 1]),
        ((2,), 0, [0, 2], [], [0, 1, 2], [2, 4, 3]),
        ((1, 7), 0, [2], [2], [0, 2], [4, 5, 1]),
    ],
)
def test_gather(indices, vector_axis, starts, collapsed, offsets, sizes):
    x = tensor((4, 5, 6))
    graph = single(
        "STABLEHLO_GATHER",
        x,
        values(indices, "int64", -2, 7),
        out=x.like(shape=(1,) * (len(indices) - 1 + len(offsets))),
        offsetDims=offsets,
        collapsedSliceDims=collapsed,
        startIndexMap=starts,
        indexVectorDim=vector_axis,
        sliceSizes=sizes,
    )
    check(graph)


@pytest.mark.parametrize("body", ["MUL", "STABLEHLO_MINIMUM", "MAXIMUM"])
def test_window_bodies(body):
    check(CASES["STABLEHLO_REDUCE_WINDOW"]("STABLEHLO_REDUCE_WINDOW", "float32", body).graph)


@pytest.mark.parametrize("size", [{}, {"count": 301, "rows": 97}], ids=["tried", "sorted"])
@pytest.mark.parametrize(
    ("dtype", "body"),
    [
        ("float32", None),
        ("int8", "STABLEHLO_ADD"),
        ("int64", "STABLEHLO_MULTIPLY"),
        ("bool", "STABLEHLO_ADD"),
    ],
)
def test_scatter_bodies(dtype, body, size):
    check(CASES["STABLEHLO_SCATTER"]("STABLEHLO_SCATTER", dtype, body, **size).graph)
