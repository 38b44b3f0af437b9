"""Many small, like branches take a few dispatches, however many branches there are."""

import numpy as np
import pytest

from kit.data import tensor
from kit.models import Graph, const, result
from support.patterns import noise, weights
from support.running import check, kernels


def branches(count, body, shape=(1, 1), dtype="float32"):
    """Splits an input, applies `body` to each part, and concatenates the results."""
    graph, rng = Graph(), np.random.default_rng(count)
    x = tensor((count * shape[0], *shape[1:]), dtype)
    parts = graph.op("SPLIT", 0, x, numSplits=count, out=[x.like() for _ in range(count)])
    graph.op("CONCATENATION", *(body(graph, rng, part) for part in parts), axis=0)
    return graph


def curve(graph, rng, x):
    ramps = graph.op("RELU", graph.op("SUB", x, const(noise(rng, 20).data)))
    return graph.op("FULLY_CONNECTED", ramps, weights(rng, 1, 20), weights(rng, 1))


def test_the_dispatches_do_not_grow_with_the_branches():
    few, many = (kernels(branches(count, curve)) for count in (8, 90))
    assert len(few) == len(many) <= 3


def test_branches_that_share_their_weights():
    shared = weights(np.random.default_rng(0), 5, 6)

    def body(graph, rng, x):
        padded = graph.op("PAD", graph.op("MUL", x, weights(rng, 3)), [[0, 0], [1, 2]])
        return graph.op("FULLY_CONNECTED", padded, shared, None)

    assert len(kernels(branches(9, body, (2, 3)))) <= 3


def test_branches_that_multiply_computed_matrices_and_normalize_them():
    def body(graph, rng, x):
        scores = graph.op("BATCH_MATMUL", x, graph.op("TANH", x), adjY=True)
        return graph.op("SOFTMAX", scores, beta=1.0)

    assert len(kernels(branches(8, body, (2, 3, 5)))) <= 4


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_quantized_branches_stay_exact(dtype):
    def body(graph, rng, x):
        matrix = tensor((3, 7), dtype, seed=int(rng.integers(99)))
        matrix.constant, matrix.zero = True, 0 if dtype == "int8" else 128
        return graph.op("FULLY_CONNECTED", x, matrix, None, out=result(dtype, 0.5, 3))

    check(branches(8, body, (2, 7), dtype))
