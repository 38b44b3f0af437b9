"""Each form of requantization is used only within its bounds, and rounds as TFLite does."""

import re

import numpy as np
import pytest

from kit.data import convolution, tensor, wider
from kit.models import NONE, RELU, SAME, Graph, T, result, single
from support.families import forced_family
from support.running import dispatches

CHANNELS = 512


def forms_in(graph, family="AMD"):
    """Checks a graph bit for bit, and returns the rescaling functions that its epilogues call."""
    with forced_family(family):
        found = dispatches(graph)
    texts = (dict(each.shader.variant)["definitions"] for each in found)
    return {name for text in texts for name in re.findall(r"= (rescale\w*)\(", text)}


def ties(op, least_shift, most_shift, largest_bias, activation=NONE, zero_point=3):
    """Builds a layer whose sums are, for each channel, 256 integers around a tie of its output."""
    rng = np.random.default_rng(0)
    fractions = np.where(np.arange(CHANNELS) % 4, rng.uniform(0.5, 1, CHANNELS), 0.5)
    factors = np.float32(fractions * 2.0 ** np.linspace(least_shift, most_shift, CHANNELS).round())
    reach = np.minimum(largest_bias * factors, 100)
    biases = (np.floor(rng.uniform(-reach, reach)) + 0.5) / factors
    bias = T(np.clip(biases, -largest_bias, largest_bias).astype(np.int32), factors, 0, True)
    is_depthwise = op == "DEPTHWISE_CONV_2D"
    shape, axis = ((1, 1, 1, CHANNELS), 3) if is_depthwise else ((CHANNELS, 1, 1, 1), 0)
    weights = T(np.ones(shape, np.int8), factors, 0, True, axis=axis)
    pixels = np.arange(-128, 128, dtype=np.int8).reshape(1, 16, 16, 1)
    x = T(pixels.repeat(CHANNELS if is_depthwise else 1, axis=3), 1.0, 0)
    options = {"padding": SAME, "strideW": 1, "strideH": 1, "fusedActivationFunction": activation}
    return single(op, x, weights, bias, out=result("int8", 1.0, zero_point), **options)


@pytest.mark.parametrize("op", ["CONV_2D", "DEPTHWISE_CONV_2D"])
@pytest.mark.parametrize(
    ("least_shift", "most_shift", "largest_bias", "form"),
    [
        (-30, 0, 2**29 - 2**15, "rescale_small"),
        (-30, 0, 2**29 + 2**20, "rescale_wide"),
        (-30, 0, 2**31 - 2**15, "rescale_wide"),
        (-31, 0, 2**20, "rescale_wide"),
        (-8, 3, 2**20, "rescale_wide"),
    ],
)
def test_ties_round_as_in_tflite(op, least_shift, most_shift, largest_bias, form):
    assert forms_in(ties(op, least_shift, most_shift, largest_bias)) == {form}


@pytest.mark.parametrize("op", ["CONV_2D", "DEPTHWISE_CONV_2D"])
@pytest.mark.parametrize(
    ("activation", "zero_point"), [(RELU, 3), (RELU, -100), (RELU, 126), (NONE, -128)]
)
@pytest.mark.parametrize(
    ("family", "least_shift", "largest_bias", "form"),
    [
        ("AMD", -21, 2**29 - 2**15, "rescale_positive_wide"),
        ("AMD", -23, 2**29 - 2**15, "rescale_small"),
        ("Mali", -21, 2**29 - 2**15, "rescale_positive"),
        ("Mali", -23, 2**29 - 2**15, "rescale"),
    ],
)
def test_ties_before_a_relu_round_as_in_tflite(
    op, activation, zero_point, family, least_shift, largest_bias, form
):
    graph = ties(op, least_shift, 0, largest_bias, activation, zero_point)
    assert forms_in(graph, family) == {form}


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize(("family", "form"), [("Intel", "rescale_small"), ("Mali", "rescale")])
def test_a_residual_block_takes_its_familys_form_throughout(dtype, family, form):
    graph, x = Graph(), tensor((1, 9, 7, 12), dtype)
    graph.op("ADD", convolution(graph, x, 12, 12, size=1), x, out=wider(x, 2.1))
    assert forms_in(graph, family) == {form}


@pytest.mark.parametrize("op", ["ADD", "SUB", "MUL"])
@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_elementwise_arithmetic_is_exact_on_every_pair_of_bytes(op, dtype):
    limits = np.iinfo(dtype)
    pairs = np.mgrid[limits.min : limits.max + 1, limits.min : limits.max + 1].astype(dtype)
    a, b = T(pairs[0], 0.05, limits.min), T(pairs[1], 0.031, limits.max - 60)
    assert forms_in(single(op, a, b, out=result(dtype, 0.11, 9))) == {"rescale_small"}


def test_a_sum_that_could_outgrow_the_small_form_does_not_take_it():
    graph = Graph()
    convolution(graph, tensor((1, 1, 1, 20000), "int8", zero=-128), 20000, 4, size=1)
    assert "rescale_small" not in forms_in(graph)
