"""Tests devices with small limits, and loops that are too long for llvmpipe."""

from dataclasses import replace

import numpy as np
import pytest

from kit.data import convolution, tensor, values, weights_for
from kit.models import VALID, Graph, const, result, single
from support.gl import spy
from support.running import assert_close, check, delegated, refusal, run
from tflite_gl import GLDelegate
from tflite_gl.compiler import scheduling
from tflite_gl.internal import aiming_at, target_of
from tflite_gl.kernels.target import Limits

MILLION = 1_050_000


def test_a_full_hd_image_with_more_texels_than_a_2d_texture(monkeypatch):
    made, graph = spy(monkeypatch, "TexStorage2D", "TexStorage3D"), Graph()
    convolution(graph, tensor((1, 1080, 1920, 3)), 3, 12, size=1)
    check(graph, limits="minimum")
    assert max(max(sizes[3:5]) for _, sizes in made) <= 2048
    assert 0 < max(sizes[5] for name, sizes in made if name == "TexStorage3D") <= 256


def test_a_row_of_48000_samples():
    x = tensor((1, 1, 48_000, 1))
    options = {"padding": VALID, "strideW": 4, "strideH": 1}
    check(single("CONV_2D", x, *weights_for(x, (4, 1, 31, 1)), **options), limits="minimum")


def test_a_batch_of_70000():
    graph, x = Graph(), tensor((70_000, 6))
    graph.op("SOFTMAX", graph.op("FULLY_CONNECTED", x, *weights_for(x, (5, 6))), beta=1.0)
    check(graph, limits="minimum")


@pytest.mark.parametrize("op", ["CONCATENATION", "ADD_N"])
def test_40_inputs(op):
    joins = op == "CONCATENATION"
    pieces = [values((2, 3, 1 + i % 5 * joins), seed=i) for i in range(40)]
    check(single(op, *pieces, **({"axis": 2} if joins else {})), limits="minimum")


def exactly_summable(shape):
    """Returns small whole numbers, whose sum is exact in any order, so a dropped term shows."""
    return values(shape, "int8", 0, 3).astype(np.float32)


@pytest.mark.parametrize(
    ("shape", "axes"), [((MILLION,), [0]), ((MILLION, 2), [0]), ((1025, 1025), [0, 1])]
)
def test_a_sum_of_a_million(shape, axes):
    x = exactly_summable(shape)
    check(single("SUM", x, axes), tolerance=0, expected=[x.sum(tuple(axes))], limits="minimum")


def test_arg_max_of_a_million():
    x = values((MILLION,))
    x[-3] = 9
    check(single("ARG_MAX", x, [0], out=result("int32"), outputType=2), limits="minimum")


@pytest.mark.parametrize("op", ["AVERAGE_POOL_2D", "MAX_POOL_2D"])
@pytest.mark.parametrize("width", [1025, 1026])
def test_a_pool_over_a_million(op, width):
    x = exactly_summable((1, 1025, width, 1))
    x[0, -1, -2] = 1000
    options = {"filterWidth": 1025, "filterHeight": 1025, "strideW": 1, "strideH": 1}
    check(single(op, x, padding=VALID, **options), tolerance=1e-6, limits="minimum")


def test_a_dot_product_of_a_million():
    x, weights = exactly_summable((1, MILLION)), const(exactly_summable((2, MILLION)))
    check(single("FULLY_CONNECTED", x, weights, None), tolerance=0, limits="minimum")


@pytest.mark.parametrize("op", ["CONV_2D", "DEPTHWISE_CONV_2D"])
def test_a_filter_with_more_taps_than_a_loop_may_take(op):
    x, weights = exactly_summable((1, 301, 302, 1)), const(exactly_summable((1, 300, 300, 1)))
    options = {"padding": VALID, "strideW": 1, "strideH": 1}
    check(single(op, x, weights, const(np.float32([0])), **options), tolerance=0)


def test_a_scatter_of_more_updates_than_a_loop_may_take():
    indices, updates = values((70_000, 1), "int32", 0, 4), exactly_summable((70_000,))
    check(single("SCATTER_ND", indices, updates, [5], out=result()), tolerance=0)


def test_the_loops_of_fused_functions_count_against_the_limit():
    graph, x = Graph(), tensor((1, 1024), "int64", 0, 2**40)
    for divisor in (1_000_003, 50_021, 1009, 101, 37, 11):
        x = graph.op("FLOOR_MOD", x, const(divisor, np.int64))
    graph.op("SUM", x, [1])
    check(graph)


def test_long_dispatches_are_split_and_flushed(monkeypatch):
    delegate = GLDelegate(strict=True)
    target = target_of(delegate)
    aiming_at(delegate, replace(target, family=replace(target.family, dispatch_work=2**20)))
    calls, graph = spy(monkeypatch, "DispatchCompute", "Flush"), Graph()
    convolution(graph, tensor((1, 64, 64, 16)), 16, 16)
    check(graph, delegate=delegate)
    names, work = [name for name, _ in calls], 64 * 64 * 16 * 16 * 9
    assert names.count("DispatchCompute") >= work / 2**20
    assert names.count("Flush") >= work / 2**20 - 1


def test_a_tensor_beyond_the_device_leaves_its_node_on_the_cpu():
    graph = single("NEG", np.ones((Limits().tensor_texels + 1, 1), np.float32))
    assert "the device's limit is 8,388,608" in refusal(graph, limits="minimum")


def test_a_resize_beyond_the_device_is_an_error_and_the_next_shape_works():
    graph = single("TANH", tensor((1, 4, 4, 4), name="image"))
    interpreter = delegated(graph, limits="minimum")
    interpreter.resize_tensor_input(0, (1, 20_000, 20_000, 4))
    with pytest.raises(RuntimeError, match=r"'image' is too large.*limit is 8,388,608"):
        interpreter.allocate_tensors()
    x = values((1, 5, 3, 4))
    assert_close(run(interpreter, [x]), [np.tanh(x)])


def test_each_dispatch_is_checked_against_the_limits(monkeypatch):
    delegate, real = GLDelegate(limits="minimum"), scheduling._check_limits
    monkeypatch.setattr(
        scheduling,
        "_check_limits",
        lambda one, on, nodes: real(one, replace(on, limits=replace(on.limits, images=0)), nodes),
    )
    with pytest.raises(RuntimeError, match=r"TANH \(node 0\).* needs \d images"):
        delegated(single("TANH", values((3,))), delegate).allocate_tensors()
