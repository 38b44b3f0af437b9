"""Tests models that cannot run with their stored shapes, and are resized before the first run."""

import numpy as np
import pytest

from kit.data import tensor, values, weights_for
from kit.models import VALID, Graph, T, const, result
from support.running import assert_close, delegated, reference, run
from tflite_gl import GLDelegate


def assert_whole_at(graph, shape):
    feeds = [values(shape)]
    assert_close(run(delegated(graph, strict=True), feeds), run(reference(graph), feeds))


def report_of(graph, **options):
    delegate = GLDelegate(**options)
    delegated(graph, delegate)
    return delegate.report()


@pytest.mark.parametrize("signature", [(-1, -1), (1, -1), None])
def test_a_window_of_hundreds_of_samples(signature):
    graph, x = Graph(), tensor((1, 1), signature=signature)
    line = graph.op("EXPAND_DIMS", graph.op("EXPAND_DIMS", x, 1), 3)
    weights = weights_for(x, (3, 1, 512, 1))
    graph.op("CONV_2D", line, *weights, padding=VALID, strideW=160, strideH=1)
    assert_whole_at(graph, (1, 1280))


@pytest.mark.parametrize(("rows", "length"), [(-1, 19 * 3), (49, 19 * 49)])
def test_a_reshape_that_only_some_sizes_fit(rows, length):
    graph = Graph()
    shape = {"shape": (abs(rows), 19), "signature": (rows, 19)}
    frames = graph.op("RESHAPE", tensor((1, 1), signature=(1, -1)), [rows, 19], out=result(**shape))
    graph.op("ADD", frames, const(values((19,))))
    assert_whole_at(graph, (1, length))


def test_the_reason_for_a_refusal_still_holds_after_a_resize():
    graph, x = Graph(), tensor((1, 1, 1, 3), signature=(1, -1, -1, 3))
    options = {"padding": VALID, "strideW": 1, "strideH": 1, "fusedActivationFunction": 5}
    graph.op("CONV_2D", x, *weights_for(x, (4, 5, 5, 3)), **options)
    report = report_of(graph)
    assert "CONV_2D (node 0): " in report
    assert "activation" in report
    assert "[1, 1]" not in report


def test_a_tensor_that_is_too_large_at_any_size():
    graph = Graph()
    graph.op("NEG", T(np.float32([0]), shape=(1, 2**14, 2**16), signature=(-1, 2**14, 2**16)))
    assert "too large for the device, whatever its dynamic dimensions" in report_of(
        graph, limits="minimum"
    )


def test_shapes_that_no_resize_can_fix_are_refused():
    graph = Graph()
    graph.op("RESHAPE", tensor((2, 3)), [5])
    assert "shape [2, 3] cannot become [5]" in report_of(graph)
