"""Test cases for StableHLO's general forms."""

import numpy as np

from kit.data import tensor, values
from kit.models import Graph, const, single
from support.cases.registry import SHAPE, Case, case

# The reference resolver has none of these ops.
KERNELS = "BUILTIN_WITHOUT_DEFAULT_DELEGATES"
ADD, MULTIPLY, MINIMUM, MAXIMUM, ALL, ANY = range(1, 7)


@case("STABLEHLO_ADD STABLEHLO_MULTIPLY STABLEHLO_MINIMUM STABLEHLO_MAXIMUM STABLEHLO_AND")
def _elementwise(op, dtype):
    return Case(single(op, tensor(SHAPE, dtype), tensor(SHAPE, dtype, seed=1)), resolver=KERNELS)


@case("STABLEHLO_PAD")
def _pad(op, dtype):
    graph = single(
        op,
        tensor(SHAPE, dtype),
        tensor((), dtype, constant=True),
        edgePaddingLow=[0, 2, -3, 1],
        edgePaddingHigh=[1, -1, 0, 2],
        interiorPadding=[0, 0, 1, 2],
    )
    return Case(graph, resolver=KERNELS)


def reduce_window(dtype, function, first=None):
    window = (const(numbers, np.int64) for numbers in ([1, 2, 3, 2], [1, 1, 2, 3], [1, 2, 1, 2]))
    x, first = tensor((2, 5, 7, 9), dtype), first or tensor((), dtype)
    return single("REDUCE_WINDOW", x, first, *window, reduceFunction=function)


@case("REDUCE_WINDOW")
def _reduce_window(op, dtype):
    return Case(reduce_window(dtype, ALL if dtype == "bool" else ADD), resolver=KERNELS)


@case("STABLEHLO_GATHER")
def _gather(op, dtype):
    x = tensor(SHAPE, dtype)
    graph = single(
        op,
        x,
        values((3, 2, 5), "int32", -1, 5),
        out=x.like(shape=(2, 3, 5, 3, 6)),
        offsetDims=[0, 3, 4],
        collapsedSliceDims=[1],
        startIndexMap=[2, 1],
        indexVectorDim=1,
        sliceSizes=[2, 1, 3, 6],
    )
    return Case(graph, resolver=KERNELS)


def with_body(graph, op):
    """Gives a graph a body of one op. If `op` is None, the body returns its second argument."""
    dtype = graph.ops[0].inputs[0].dtype
    a, b = (tensor((), dtype, seed=seed) for seed in range(2))
    graph.bodies = [single(op, a, b) if op else Graph(given_inputs=[a, b], outputs=[b])]
    return graph


@case("STABLEHLO_REDUCE_WINDOW")
def _general_window(op, dtype, body="STABLEHLO_ADD"):
    graph = single(
        op,
        tensor((2, 5, 7, 3), dtype),
        tensor((), dtype),
        windowDimensions=[1, 3, 2, 1],
        windowStrides=[1, 2, 1, 1],
        baseDilations=[1, 2, 1, 1],
        windowDilations=[1, 1, 3, 1],
        padding=[0, 0, 1, 2, -1, 1, 0, 0],
        bodySubgraphIndex=1,
    )
    return Case(with_body(graph, "STABLEHLO_AND" if dtype == "bool" else body), resolver=KERNELS)


@case("STABLEHLO_SCATTER")
def _scatter(op, dtype, body="STABLEHLO_MAXIMUM", count=7, rows=3):
    graph = single(
        op,
        tensor((2, rows, 5, 3), dtype),
        np.stack([values((count,), "int32", -1, n, seed=n) for n in (4, rows)], 1),
        tensor((2, count, 2, 3), dtype, seed=1),
        updateWindowDims=[0, 2, 3],
        insertedWindowDims=[1],
        scatterDimsToOperandDims=[2, 1],
        indexVectorDim=1,
        updateComputationSubgraphIndex=1,
    )
    return Case(with_body(graph, body), resolver=KERNELS)
