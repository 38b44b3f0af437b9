"""GEMMs that stage their operands, pack them, or take deep steps give the reference results."""

import math

import numpy as np
import pytest

from kit.data import convolution, tensor, weights_for, wider
from kit.models import SAME, Graph, T, result, single
from support.families import forced_family
from support.running import check, dispatches, kernels, plan_of
from tflite_gl.kernels.families import family_of

# Each gives the input's shape, the outputs, and the filter's size.
LAYERS = {
    "whole stages": ((1, 8, 8, 64), 64, 1),
    "ragged": ((1, 13, 5, 92), 37, 1),
    "window": ((2, 6, 5, 20), 19, 3),
    "three channels": ((1, 11, 9, 3), 14, 3),
    "two slices": ((1, 11, 9, 8), 5, 3),
    "split-K": ((1, 3, 3, 532), 10, 1),
}


def layer(shape, outputs, size, dtype="float32"):
    graph, x = Graph(), tensor(shape, dtype)
    # The output's scale is wide enough that few results saturate.
    out = wider(x, 0.4 * math.sqrt(size * size * shape[-1]))
    filters = weights_for(x, (outputs, size, size, shape[-1]))
    graph.op("CONV_2D", x, *filters, out=out, padding=SAME, strideW=1, strideH=1)
    return graph


def variant_of(graph, family, **tuning):
    """Checks a graph, and returns the variant of its GEMM."""
    with forced_family(family, **tuning):
        found = dispatches(graph)
    return next(dict(each.shader.variant) for each in found if each.shader.kernel == "convolution")


@pytest.mark.parametrize(("family", "dtype"), [("AMD", "float32"), ("Intel", "int8")])
@pytest.mark.parametrize("name", LAYERS)
def test_a_staged_gemm_is_right(name, family, dtype):
    variant = variant_of(layer(*LAYERS[name], dtype), family)
    assert not variant["staging"].is_packed
    assert variant["merges_taps"] == (LAYERS[name][0][-1] < 16)


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize("name", LAYERS)
def test_packed_products_are_exact(name, dtype):
    variant = variant_of(layer(*LAYERS[name], dtype), "AMD", dot_product=True)
    assert variant["staging"].is_packed


def test_a_ragged_uint8_window_is_not_packed():
    graph = layer((1, 6, 5, 7), 9, 3, "uint8")
    assert not variant_of(graph, "AMD", dot_product=True)["staging"].is_packed


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize(
    ("size", "stride", "dilation"),
    [
        ((3, 3), 1, 1),
        ((3, 3), 2, 1),
        ((3, 3), 1, 2),
        ((3, 3), 5, 1),
        ((2, 4), 1, 1),
        ((5, 5), 2, 1),
        ((1, 7), 1, 1),
    ],
)
def test_packed_depthwise_products_are_exact(size, stride, dilation, dtype):
    x = tensor((2, 9, 13, 7), dtype)
    options = {f"stride{axis}": stride for axis in "WH"} | {"padding": SAME, "depthMultiplier": 1}
    options |= {f"dilation{axis}Factor": dilation for axis in "WH"}
    filters = weights_for(x, (1, *size, 7), axis=3)
    graph = single("DEPTHWISE_CONV_2D", x, *filters, out=wider(x, 2), **options)
    with forced_family("AMD", dot_product=True):
        assert "depthwise_packed" in kernels(graph)


def test_each_group_of_a_packed_convolution_has_its_own_zero_point_terms():
    x = tensor((1, 6, 5, 48), "int8")
    options = {"out": wider(x, 5), "padding": SAME, "strideW": 1, "strideH": 1}
    graph = single("CONV_2D", x, *weights_for(x, (18, 3, 3, 16)), **options)
    assert variant_of(graph, "AMD", dot_product=True)["staging"].is_packed


@pytest.mark.parametrize("dot_product", [False, True])
def test_a_sum_in_parts_is_exact(dot_product):
    graph = layer((1, 2, 2, 17000), 4, 1, "int8")
    assert variant_of(graph, "AMD", dot_product=dot_product)["is_deep"]


@pytest.mark.parametrize(
    ("family", "tuning"),
    [("NVIDIA", {"busy_invocations": 16}), ("NVIDIA", {}), ("Mali", {})],
)
def test_sums_past_the_digits_of_a_float_stay_exact(family, tuning):
    """The bias cancels a large odd sum, so that every lost digit shows in the result."""
    depth = 12001
    x = T(np.full((1, 4, 4, depth), 127, np.int8), 1.0, -128)
    weights = T(np.full((8, 1, 1, depth), 127, np.int8), np.float32(1), 0, True)
    bias = T(np.arange(8, dtype=np.int32) - 255 * 127 * depth, np.float32(1), 0, True)
    options = {"out": result("int8", 1.0, 0), "padding": SAME, "strideW": 1, "strideH": 1}
    with forced_family(family, **tuning):
        check(single("CONV_2D", x, weights, bias, **options))


def test_an_infinite_weight_in_a_ragged_stage_makes_no_nan():
    weights = np.ones((8, 1, 1, 92), np.float32)
    weights[3, 0, 0, -1] = np.inf
    x, bias = tensor((1, 5, 5, 92), low=1), T(np.zeros(8, np.float32), constant=True)
    options = {"padding": SAME, "strideW": 1, "strideH": 1}
    graph = single("CONV_2D", x, T(weights, constant=True), bias, **options)
    assert variant_of(graph, "NVIDIA")["has_ragged_stage"]


@pytest.mark.parametrize("limits", ["device", "minimum"])
@pytest.mark.parametrize("family", ["NVIDIA", "AMD", "Intel"])
def test_a_large_gemm_fetches_at_most_a_quarter_byte_for_each_multiply_add(family, limits):
    graph = Graph()
    convolution(graph, tensor((1, 28, 28, 128)), 128, 512, size=1)
    with forced_family(family):
        (dispatch,) = plan_of(graph, limits=limits).dispatches
    tile, (across, down, _), *_ = dict(dispatch.shader.variant)["staging"]
    assert 4 / (across * tile.pixels) + 4 / (down * 4 * tile.slices) <= 0.25


@pytest.mark.parametrize("dtype", ["float32", "int8"])
@pytest.mark.parametrize(
    ("rows", "channels", "depth"), [(2, 48, 16), (4, 48, 8), (2, 24, 8), (2, 20, 4)]
)
def test_a_small_unstaged_tile_takes_deeper_steps(rows, channels, depth, dtype):
    tuning = {"tile_rows": rows, "tile_slices": 1, "step_depth": 32, "busy_invocations": 16}
    variant = variant_of(layer((1, 5, 7, channels), 6, 3, dtype), "unknown", **tuning)
    assert (variant["staging"], variant["weights"].step_depth) == (None, depth)


@pytest.mark.parametrize(
    ("renderer", "has_dot_product"),
    [
        ("AMD Radeon RX 6800 (radeonsi, navi21, LLVM 15.0.6, DRM 3.49)", True),
        ("AMD Custom GPU 0405 (vangogh, LLVM 15.0.7, DRM 3.54)", True),
        ("AMD Radeon RX 6800 (radeonsi, navi21, ACO, DRM 3.59)", False),
        ("AMD Radeon Graphics (radeonsi, renoir, LLVM 15.0.6, DRM 3.49)", False),
        ("AMD Radeon RX 5700 (radeonsi, navi10, LLVM 15.0.6, DRM 3.49)", False),
        ("AMD Radeon RX 6800", False),
    ],
)
def test_the_dot_product_is_on_only_where_the_compiler_finds_it(renderer, has_dot_product):
    assert family_of("AMD", renderer).tuning.dot_product == has_dot_product
