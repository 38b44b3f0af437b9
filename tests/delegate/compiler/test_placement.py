"""Tests that concatenations and slices share textures, and so need no copy."""

import numpy as np
import pytest

from kit.data import convolution, tensor, weights_for
from kit.models import Graph
from support.families import forced_family
from support.running import kernels


@pytest.fixture(autouse=True, params=["linear", "planar"])
def _layout(request):
    with forced_family("AMD", layout=request.param, busy_invocations=16):
        yield


def branches(graph, widths, shape=(1, 6, 7, 4)):
    sources = [tensor(shape, seed=seed) for seed in range(len(widths))]
    return [convolution(graph, sources[n], 4, width, seed=n) for n, width in enumerate(widths)]


def test_like_convolutions_of_one_source_are_their_own_concatenation():
    graph, x = Graph(), tensor((1, 6, 7, 4))
    pieces = [convolution(graph, x, 4, width, seed=width) for width in (8, 4, 6)]
    convolution(graph, graph.op("CONCATENATION", *pieces, axis=3), 18, 4)
    assert kernels(graph) == ["convolution"] * 2


@pytest.mark.parametrize(
    ("widths", "axis"), [((8, 4, 6), 3), ((6, 6, 6), 0), ((6, 6, 6), 1)], ids=str
)
def test_convolutions_write_their_concatenation_in_place(widths, axis):
    graph = Graph()
    joined = graph.op("CONCATENATION", *branches(graph, widths), axis=axis)
    convolution(graph, joined, sum(widths) if axis == 3 else 6, 4)
    assert kernels(graph) == ["convolution"] * 4


def test_pieces_that_split_a_texel_are_joined_by_one_dispatch():
    graph = Graph()
    graph.op("CONCATENATION", *branches(graph, (3, 6)), axis=3)
    assert kernels(graph) == ["convolution", "convolution", "elementwise"]


def test_a_dense_block_copies_nothing():
    graph = Graph()
    (x,) = branches(graph, [8])
    for layer in range(3):
        x = graph.op("CONCATENATION", x, convolution(graph, x, 8 + 4 * layer, 4), axis=3)
    convolution(graph, x, 20, 4)
    assert kernels(graph) == ["convolution"] * 5


def test_a_piece_that_is_an_input_an_output_or_there_twice_is_copied():
    graph = Graph()
    a, b, c = branches(graph, (4, 4, 4))
    graph.outputs = [b, graph.op("CONCATENATION", a, b, c, a, graph.inputs[0], axis=3)]
    assert sorted(kernels(graph)) == ["convolution"] * 3 + ["copy"] * 3


def test_reshaped_heads_are_joined_in_place():
    graph = Graph()
    heads = [graph.op("RESHAPE", head, [1, -1, 4]) for head in branches(graph, (8, 12))]
    graph.op("CONCATENATION", *heads, axis=1)
    assert kernels(graph) == ["convolution"] * 2


def test_a_reshaped_piece_between_others_channels_goes_through_a_copy():
    graph = Graph()
    pieces = [graph.op("RESHAPE", piece, [21, -1]) for piece in branches(graph, (8, 4))]
    graph.op("CONCATENATION", *pieces, axis=1)
    assert kernels(graph) == ["convolution", "copy"] * 2


def test_the_steps_of_a_batch_are_stacked_in_place(monkeypatch):
    # Otherwise the nine matmuls would be batched into one.
    monkeypatch.setattr("tflite_gl.compiler.passes.branches.batching._MIN_KERNELS", 10)
    graph, x = Graph(), tensor((5, 1, 8))
    steps = [
        graph.op("FULLY_CONNECTED", x, *weights_for(x, (6, 8), seed=seed), keepNumDims=True)
        for seed in range(9)
    ]
    graph.op("CONCATENATION", *steps, axis=1)
    assert kernels(graph) == ["convolution"] * 9


@pytest.mark.parametrize(
    ("start", "size", "is_free"),
    [
        ([0, 0, 0, 4], [1, 6, 7, 4], True),
        ([0, 0, 0, 8], [1, 6, 7, 6], True),
        ([0, 2, 0, 0], [1, 3, 7, 14], True),
        ([0, 0, 3, 0], [1, 6, 1, 14], True),
        ([0, 0, 0, 4], [1, 6, 7, 5], False),
        ([0, 0, 0, 2], [1, 6, 7, 4], False),
    ],
    ids=str,
)
def test_a_slice_of_whole_texels_is_read_where_it_lies(start, size, is_free):
    graph = Graph()
    convolution(graph, graph.op("SLICE", *branches(graph, [14]), start, size), size[3], 4)
    assert ("copy" not in kernels(graph)) == is_free


def update(graph, target, box, starts):
    return graph.op("DYNAMIC_UPDATE_SLICE", target, box, np.int32(starts))


@pytest.mark.parametrize(
    ("box", "starts"),
    [
        ((2, 3, 22), [0, 17, 0]),
        ((2, 20, 1), [0, 0, 6]),
        ((1, 2, 9), [1, 5, 3]),
        ((2, 3, 7), [5, -4, 99]),
    ],
    ids=str,
)
def test_a_slice_is_updated_in_place(box, starts):
    graph = Graph()
    update(graph, tensor((2, 20, 22)), graph.op("NEG", tensor(box)), starts)
    assert kernels(graph) == ["update"]


def test_a_target_that_is_read_later_is_copied_first():
    graph, x = Graph(), tensor((20, 8))
    graph.op("SUB", update(graph, x, tensor((2, 8)), [3, 0]), x)
    assert kernels(graph) == ["copy", "update", "elementwise"]


def test_a_target_that_its_own_box_is_cut_from_is_copied_first():
    graph, x = Graph(), tensor((20, 8))
    update(graph, x, graph.op("SLICE", x, [0, 0], [9, 8]), [3, 0])
    assert kernels(graph) == ["copy", "update"]
