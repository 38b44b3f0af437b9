"""The kernels that decode one token share out their work as intended, and stay right."""

import math

import numpy as np
import pytest

from kit.data import tensor, weights_for
from kit.models import Graph, single
from support.attention import projected_attention
from support.families import forced_family
from support.running import assert_close, delegated_in_litert, dispatches, kernels, run
from support.weights import stored_weights
from tflite_gl import GLDelegate


@pytest.mark.parametrize(
    ("family", "expected"),
    [("Intel", ["attention", "gemv"]), ("AMD", ["attention", "attention_join", "gemv"])],
)
def test_only_a_join_of_few_parts_is_repeated_in_the_next_gemv(family, expected):
    with forced_family(family):
        assert kernels(projected_attention()) == expected


@pytest.mark.parametrize(
    ("outputs", "expected"), [(8192, ["gemv"]), (8196, ["normalization", "gemv"])]
)
def test_a_norm_is_not_repeated_in_thousands_of_work_groups(outputs, expected):
    graph, x = Graph(), tensor((1, 16))
    normalized = graph.op("L2_NORMALIZATION", x)
    graph.op("FULLY_CONNECTED", normalized, *weights_for(x, (outputs, 16)))
    with forced_family("AMD"):
        assert kernels(graph) == expected


@pytest.mark.parametrize(("outputs", "slices_in_group"), [(190, 1), (576, 2), (1000, 4)])
def test_a_narrow_gemv_gets_narrower_work_groups(outputs, slices_in_group):
    x = tensor((1, 1100))
    with forced_family("AMD"):
        (dispatch,) = dispatches(single("FULLY_CONNECTED", x, *weights_for(x, (outputs, 1100))))
    group_size = dict(dispatch.shader.variant)["group_size"]
    assert (group_size[0], math.prod(group_size)) == (slices_in_group, 128)


@pytest.mark.parametrize("family", ["AMD", "Mali"])
@pytest.mark.parametrize("weights_format", ["int8", "int4 in blocks", "float16 dequantized"])
def test_unrolled_loops_stop_at_the_end_of_a_row(weights_format, family):
    """2,336 inputs are no whole number of trips for the norm's loops or for the GEMV's."""
    graph, x = Graph(), tensor((1, 2336))
    weights, floats = stored_weights(graph, weights_format, (21, 2336))
    graph.op("FULLY_CONNECTED", graph.op("L2_NORMALIZATION", x), weights, None)
    with forced_family(family):
        interpreter = delegated_in_litert(graph, GLDelegate(strict=True))
    assert_close(run(interpreter, graph.feeds), [x.data / np.linalg.norm(x.data) @ floats.T])
