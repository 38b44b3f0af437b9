"""Tests that precision="fp16" stores fp16 where that is safe, and nowhere else."""

import numpy as np
import pytest

from kit.data import convolution, small_network, tensor, values, weights_for
from kit.models import VALID, Graph, T, const, result, single
from support.families import forced_family
from support.running import check, delegated, plan_of, run

ROUNDED = {"precision": "fp16", "tolerance": 2e-3}


def stored_as_halves(graph):
    plan = plan_of(graph, precision="fp16")
    return ["rgba16f) writeonly" in dict(d.shader.variant)["definitions"] for d in plan.dispatches]


def test_activations_and_weights_are_halves_and_outputs_are_not():
    graph, x = Graph(), tensor((1, 8, 8, 16))
    for layer in range(3):
        x = convolution(graph, x, 16, 16, activation=1, seed=layer)
    assert stored_as_halves(graph)[:3] == [True, True, False]
    assert plan_of(graph, precision="fp16").weight_bytes < 0.6 * plan_of(graph).weight_bytes
    check(small_network(), **ROUNDED)


def test_our_own_squares_are_not_stored_as_halves():
    graph, x = Graph(), tensor((1, 4, 4, 4), low=300, high=900)
    y = graph.op(
        "CONV_2D",
        x,
        const(np.eye(4, dtype=np.float32).reshape(4, 1, 1, 4)),
        const(np.zeros(4, np.float32)),
        strideW=1,
        strideH=1,
    )
    graph.op("L2_POOL_2D", y, filterWidth=2, filterHeight=2, strideW=2, strideH=2, padding=VALID)
    check(graph, **ROUNDED)


@pytest.mark.parametrize("is_constant", [True, False])
@pytest.mark.parametrize("closed", [-1e9, -3.4e38])
def test_a_mask_that_closes_whole_rows_makes_no_nan(is_constant, closed):
    graph, x = Graph(), tensor((1, 6, 8))
    mask = np.zeros((1, 6, 6), np.float32)
    mask[:, 4:], mask[:, :, 4:] = closed, closed
    q, k, v = (
        graph.op("FULLY_CONNECTED", x, *weights_for(x, (8, 8), seed=seed), keepNumDims=True)
        for seed in range(3)
    )
    scores = graph.op(
        "ADD", graph.op("BATCH_MATMUL", q, k, adjY=True), T(mask, constant=is_constant)
    )
    graph.op("BATCH_MATMUL", graph.op("SOFTMAX", scores, beta=1.0), v)
    check(graph, **ROUNDED)


def test_nothing_is_divided_by_a_value_that_a_half_would_make_zero():
    graph, x = Graph(), tensor((5, 4), low=1e-9, high=2e-9)
    tiny = graph.op("FULLY_CONNECTED", x, const(np.ones((4, 4), np.float32)), None)
    graph.op("DIV", tiny, graph.op("SUM", tiny, [0], keepDims=True))
    check(graph, **ROUNDED)


def test_floats_that_are_quantized_later_stay_whole():
    graph, x = Graph(), tensor((40, 16))
    for seed in range(2):
        x = graph.op("FULLY_CONNECTED", x, *weights_for(x, (16, 16), seed=seed))
    graph.op("QUANTIZE", x, out=result("int16", 2e-4))
    halves, whole = (run(delegated(graph, precision=p), graph.feeds) for p in ("fp16", "fp32"))
    np.testing.assert_array_equal(halves, whole)


def test_a_finite_activation_stays_finite():
    graph, x = Graph(), tensor((5, 4), low=1e5, high=2e5)
    large = graph.op("FULLY_CONNECTED", x, const(np.ones((4, 4), np.float32)), None)
    graph.op("FULLY_CONNECTED", large, const(np.float32([[1, -1, 1, -1]])), None)
    assert np.isfinite(run(delegated(graph, precision="fp16"), graph.feeds)[0]).all()


@pytest.mark.parametrize("size", [1e-7, 1e6])
def test_weights_that_halves_cannot_hold_stay_whole(size):
    weights = const(values((6, 8)) * np.float32(size))
    check(single("FULLY_CONNECTED", tensor((5, 8)), weights, None), precision="fp16")


@pytest.mark.parametrize("family", ["Mali", "Raspberry Pi"])
def test_fast_is_plain_fp16(family):
    with forced_family(family):
        fast, fp16, fp32 = (
            [each.shader for each in plan_of(small_network(), precision=precision).dispatches]
            for precision in ("fast", "fp16", "fp32")
        )
        assert fast == fp16 != fp32
        check(small_network(), precision="fast", tolerance=2e-3)
