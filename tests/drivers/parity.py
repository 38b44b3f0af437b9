"""The cases that test_translators.py runs on each driver, for each kernel and storage format."""

import pytest

from kit.data import small_network, tensor, wide_network
from kit.models import Graph
from support.cases import CASES
from support.families import forced_family
from support.group_norms import as_in_torch
from support.runners import passing, runner_of, without_a_gpu
from support.running import assert_close, check
from tflite_gl import GLDelegate

OPS = {
    "float32": """
        CONV_2D CONV_3D DEPTHWISE_CONV_2D TRANSPOSE_CONV FULLY_CONNECTED BATCH_MATMUL MAX_POOL_2D
        RESIZE_BILINEAR SOFTMAX L2_NORMALIZATION MEAN ARG_MAX CUMSUM GATHER SCATTER_ND TRANSPOSE
        CONCATENATION PAD DIV POW GELU UNIDIRECTIONAL_SEQUENCE_LSTM RFFT2D""",
    "int8": "CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED AVERAGE_POOL_2D ADD SOFTMAX MEAN",
    "uint8": "CONV_2D",
    "int16": "CONV_2D",
    "int32": "FLOOR_DIV",
    "int64": "MUL",
    "bool": "LOGICAL_AND",
}


@pytest.mark.parametrize(("op", "dtype"), [(op, t) for t, ops in OPS.items() for op in ops.split()])
def test_operator(op, dtype):
    case = CASES[op](op, dtype)
    check(case.graph, case.steps)


@pytest.mark.parametrize("limits", ["device", "minimum"])
@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_small_network(dtype, limits):
    check(small_network(dtype=dtype), runs=2, limits=limits)


def test_half_precision():
    check(small_network(), tolerance=1e-2, precision="fp16")


@pytest.mark.parametrize(
    ("dtype", "dot_product"), [("float32", False), ("int8", False), ("uint8", True)]
)
def test_staged_gemms(dtype, dot_product):
    with forced_family("AMD", dot_product=dot_product):
        check(small_network(dtype=dtype))


def test_wide_network():
    check(wide_network())


@pytest.mark.parametrize("shape", [(1, 9, 13, 3), (1, 3, 9, 13)])
def test_a_frame_is_converted_as_on_the_cpu(shape):
    pixels, results = tensor((60, 50), "uint8").data, []
    for delegate in (GLDelegate(), without_a_gpu()):
        frame = delegate.frame(pixels, "i420")
        image = frame.to_tensor((13, 9), roi=(20, 20, 50, 30, 0.5), filter="area")
        results.append(runner_of(passing(shape), delegate).run(x=image)["y"])
    assert_close(results[:1], results[1:], tolerance=1e-4)


def test_group_norm():
    graph, shape = Graph(), (2, 9, 7, 30)
    as_in_torch(graph, tensor(shape), shape, 3)
    check(graph)
