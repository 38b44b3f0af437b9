import numpy as np
import pytest

from kit.data import convolution, tensor, values
from kit.models import Graph, T
from support.families import forced_family
from support.group_norms import as_in_keras, as_in_torch
from support.running import check, kernels


def group_norm(spelling, shape, groups, x=None):
    graph = Graph()
    spelling(graph, x or tensor(shape), shape, groups)
    return graph


@pytest.mark.parametrize("spelling", [as_in_torch, as_in_keras])
@pytest.mark.parametrize(
    ("shape", "groups"),
    [
        ((1, 16, 17, 32), 4),
        ((2, 5, 3, 30), 3),
        ((3, 3, 7, 21), 7),
        ((2, 4, 5, 6), 6),
        ((2, 3, 5, 9), 1),
    ],
)
def test_a_group_norm_is_one_dispatch(spelling, shape, groups):
    assert kernels(group_norm(spelling, shape, groups)) == ["group_normalization"]


@pytest.mark.parametrize("family", ["Mali", "NVIDIA"])
def test_on_the_layout_of_a_gpu(family):
    graph, shape = Graph(), (2, 9, 7, 20)
    x = convolution(graph, as_in_torch(graph, tensor(shape), shape, 2), 20, 20, size=1)
    convolution(graph, as_in_keras(graph, x, shape, 4), 20, 8, size=1)
    with forced_family(family):
        assert kernels(graph) == ["group_normalization", "convolution"] * 2


def test_a_nan_reaches_only_its_own_group():
    x = values(shape := (2, 3, 3, 12))
    x[1, 2, 0, 4] = np.nan
    check(group_norm(as_in_torch, shape, 4, T(x)))


def test_groups_that_are_interleaved_are_not_taken_for_neighbours():
    graph = Graph()
    x = graph.op("RESHAPE", tensor((1, 6, 16)), [1, 6, 4, 4])
    mean = graph.op("RESHAPE", graph.op("MEAN", x, [1, 2]), [1, 1, 4, 1])
    graph.op("RESHAPE", graph.op("SUB", x, mean), [1, 6, 16])
    assert "group_normalization" not in kernels(graph)


def test_a_mean_that_is_an_output_too_is_still_stored():
    graph, x = Graph(), tensor((2, 6, 8))
    mean = graph.op("MEAN", x, [1], keepDims=True)
    graph.outputs = [graph.op("SUB", x, mean), mean]
    assert kernels(graph) == ["reduce", "elementwise"]
