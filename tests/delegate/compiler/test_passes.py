import numpy as np
import pytest

from kit.data import convolution, small_network, tensor, values, weights_for, wide_network
from kit.models import SAME, VALID, Graph, const, single
from support.families import forced_family
from support.graphs import random_graph
from support.running import assert_close, delegated, kernels, plan_of, run
from tflite_gl.compiler import passes


def with_and_without_passes(graph):
    optimized = run(delegated(graph), graph.feeds)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(passes, "PASSES", {"required": (passes.lower_concatenations,)})
        return optimized, run(delegated(graph), graph.feeds)


@pytest.mark.parametrize("seed", range(6))
def test_passes_on_and_off_agree(seed):
    assert_close(*with_and_without_passes(random_graph(seed)))


def test_passes_on_and_off_agree_exactly_in_integers():
    assert_close(*with_and_without_passes(small_network(dtype="int8")))


def scalar(number):
    return const(number, np.float32)


def test_a_pad_a_residual_add_and_prelu_join_their_convolution():
    graph, x = Graph(), tensor((1, 6, 6, 8))
    padded = graph.op("PAD", x, [[0, 0], [1, 1], [2, 0], [0, 0]])
    filters = weights_for(x, (8, 3, 3, 8))
    y = graph.op("CONV_2D", padded, *filters, padding=VALID, strideW=1, strideH=1)
    graph.op("PRELU", graph.op("ADD", y, x), const(values((8,))))
    assert kernels(graph) == ["convolution"]


def test_reshapes_that_move_nothing_are_free():
    graph = Graph()
    graph.op("RESHAPE", graph.op("RESHAPE", tensor((2, 3, 8)), [12, 4]), [4, 12])
    assert kernels(graph) == []


def test_neighbouring_index_maps_compose():
    graph = Graph()
    x = graph.op("TRANSPOSE", tensor((2, 3, 5, 8)), [0, 3, 1, 2])
    graph.op("REVERSE_V2", graph.op("SLICE", x, [0, 1, 0, 1], [2, 6, 3, 4]), [1])
    assert kernels(graph) == ["elementwise"]


def test_a_decomposed_gelu_joins_its_matrix_product():
    graph, x = Graph(), tensor((5, 8))
    x = graph.op("FULLY_CONNECTED", x, *weights_for(x, (12, 8)))
    cubic = graph.op("MUL", graph.op("POW", x, scalar(3)), scalar(0.044715))
    inner = graph.op("TANH", graph.op("MUL", graph.op("ADD", x, cubic), scalar(0.79788)))
    graph.op("MUL", graph.op("MUL", x, scalar(0.5)), graph.op("ADD", inner, scalar(1)))
    assert kernels(graph) == ["convolution"]


def test_a_decomposed_layer_norm_is_one_dispatch():
    graph, x = Graph(), tensor((2, 5, 16))
    mean = graph.op("MEAN", x, [2], keepDims=True)
    variance = graph.op("MEAN", graph.op("SQUARED_DIFFERENCE", x, mean), [2], keepDims=True)
    inverse = graph.op("RSQRT", graph.op("ADD", variance, scalar(1e-5)))
    gain = graph.op("MUL", inverse, const(values((16,))))
    shift = graph.op("SUB", const(values((16,), seed=1)), graph.op("MUL", mean, gain))
    graph.op("ADD", graph.op("MUL", x, gain), shift)
    assert kernels(graph) == ["normalization"]


@pytest.mark.parametrize("padding", [SAME, VALID])
def test_a_wide_convolution_uses_winograd(padding):
    assert {"winograd_in", "winograd_out"} <= set(kernels(wide_network(padding)))


def deep_chain(layers):
    graph, x = Graph(), tensor((1, 64, 64, 16))
    for layer in range(layers):
        x = convolution(graph, x, 16, 16, size=1, activation=1, seed=layer)
    return graph


def test_textures_are_reused_and_programs_shared():
    # Force one layout. A GPU's input and output are linear and the rest is planar.
    with forced_family("software"):
        plan = plan_of(deep_chain(12))
    peak = 2 * 64 * 64 * 16 * 4
    assert peak <= plan.activation_bytes <= 1.25 * peak
    assert len(plan.dispatches) == 12
    assert len({dispatch.shader for dispatch in plan.dispatches}) == 1


def test_a_fill_of_negative_zero_changes_no_other_piece():
    graph, x = Graph(), np.abs(values((2, 3)))
    padded = graph.op("PADV2", x, [[0, 0], [1, 1]], scalar(-0.0))
    graph.op("CONCATENATION", padded, x, axis=1)
    (joined,) = run(delegated(graph), graph.feeds)
    assert np.signbit(joined[0]).tolist() == [True] + [False] * 3 + [True] + [False] * 3


@pytest.mark.parametrize("op", ["SOFTMAX", "LOG_SOFTMAX", "L2_NORMALIZATION"])
@pytest.mark.parametrize("shape", [(3, 5, 7), (1, 3000)])
def test_each_normalization_is_one_dispatch(op, shape):
    options = {"beta": 1.0} if op == "SOFTMAX" else {}
    assert kernels(single(op, tensor(shape), **options)) == ["normalization"]


def test_a_layer_norm_with_flat_statistics_is_one_dispatch():
    """This is the form that litert-torch writes."""
    graph, x = Graph(), tensor((1, 5, 16))

    def column(numbers):
        return graph.op("RESHAPE", numbers, [1, 5, 1])

    mean = graph.op("MEAN", x, [0, 2])
    variance = graph.op("MEAN", graph.op("SQUARED_DIFFERENCE", x, column(mean)), [0, 2])
    inverse = graph.op("RSQRT", graph.op("ADD", variance, scalar(1e-5)))
    shift = graph.op("SUB", scalar(0), graph.op("MUL", inverse, mean))
    graph.op("ADD", graph.op("MUL", x, column(inverse)), column(shift))
    assert kernels(graph) == ["normalization"]


def test_a_statistic_that_is_an_output_too_is_still_stored():
    graph, x = Graph(), tensor((5, 16))
    mean = graph.op("MEAN", x, [1], keepDims=True)
    graph.outputs = [mean, graph.op("SUB", x, mean)]
    assert kernels(graph) == ["reduce", "elementwise"]


def test_a_rotary_embedding_is_one_elementwise_dispatch():
    graph, x = Graph(), tensor((2, 3, 16))
    front, back = (graph.op("SLICE", x, [0, 0, start], [2, 3, 8]) for start in (0, 8))
    turned = graph.op("CONCATENATION", graph.op("NEG", back), front, axis=2)
    cosines, sines = (const(values((3, 16), seed=seed)) for seed in range(2))
    graph.op("ADD", graph.op("MUL", x, cosines), graph.op("MUL", turned, sines))
    assert kernels(graph) == ["elementwise"]
