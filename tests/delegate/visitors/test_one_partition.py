"""Tests models that one unusual node could split into several partitions."""

import numpy as np
import pytest
from flatbuffers import flexbuffers

from kit.data import convolution, tensor, values, weights_for
from kit.models import SAME, Graph, T, const, result, single
from support.running import assert_close, check, delegated, litert, reference, refusal, run
from support.weights import stored_weights
from tflite_gl import GLDelegate
from tflite_gl.abi.named_options import read_named
from tflite_gl.dispatcher.table import visits
from tflite_gl.visitors.spectra import _MfccOptions


def on_litert(graph, **options):
    delegates = [GLDelegate(strict=True, **options)]
    return litert.Interpreter(model_content=graph.build(), experimental_delegates=delegates)


@pytest.mark.parametrize("named", [0, 1])
def test_block_weights_whose_zero_points_name_some_other_tensor(named):
    graph, x = Graph(), values((2, 64))
    weights, floats = stored_weights(graph, "int4 in blocks", (8, 64))
    edit = weights.edit
    weights.edit = lambda t: (edit(t), setattr(t.quantization.details, "zeroPoints", named))
    graph.op("FULLY_CONNECTED", x, weights, None)
    assert_close(run(on_litert(graph), [x]), [x @ floats.T])


def test_a_number_in_custom_options_may_have_any_type():
    given = dict(zip(_MfccOptions.__annotations__, (20.5, 4000.0, "24", 13), strict=True))
    assert read_named(_MfccOptions, flexbuffers.Dumps(given)) == _MfccOptions(20, 4000, 24, 13)


@pytest.mark.parametrize("op", ["FULLY_CONNECTED", "BATCH_MATMUL", "CONV_2D", "EXP"])
def test_float16_tensors_are_computed_as_float32(op):
    def graph_in(dtype):
        x, weights = (values(s, "float16").astype(dtype) for s in ((1, 3, 2, 8), (4, 1, 1, 8)))
        given = {
            "FULLY_CONNECTED": ([const(weights[:, 0, 0]), None], {}),
            "BATCH_MATMUL": ([x], {"adjY": True}),
            "CONV_2D": ([const(weights), const(weights[:, 0, 0, 0])], {"strideW": 1, "strideH": 1}),
            "EXP": ([], {}),
        }
        return single(op, x, *given[op][0], **given[op][1])

    half, whole = graph_in("float16"), graph_in("float32")
    (expected,) = run(reference(whole), whole.feeds)
    assert_close(run(on_litert(half), half.feeds), [expected.astype(np.float16)])


@pytest.mark.parametrize("bounds", [(0, 12, 1), (0.5, 300, 0.1), (3, -2, -0.7)])
def test_a_float_range_rounds_as_the_cpus_does(bounds):
    check(single("RANGE", *(const(bound, np.float32) for bound in bounds)), tolerance=0)


@pytest.mark.parametrize("at", [0, 5, 32, -20])
@pytest.mark.parametrize("spelling", ["vectors", "scalars", "offset"])
def test_a_window_of_fixed_size_at_a_computed_offset(spelling, at):
    graph, pair = Graph(), {"valuesCount": 2, "out": None}
    if spelling == "scalars":
        start = T(np.int32(at))
        begin, end = (
            graph.op("PACK", row, column, **pair | {"out": result("int32", shape=(2,))})
            for row, column in ((start, 0), (graph.op("ADD", 8, start), 6))
        )
    else:
        begin = T(np.int32([at, 0]))
        end = [8, 6] if spelling == "offset" else graph.op("ADD", begin, [8, 6])
    options = {"offset": spelling == "offset", "out": result(shape=(4, 6))}
    graph.op("STRIDED_SLICE", x := values((40, 6)), begin, end, [2, 1], **options)
    check(graph, expected=[x[at:][:8:2]])


def test_a_window_whose_size_may_vary_stays_on_the_cpu():
    graph, begin = Graph(), T(np.int32([36]))
    out = result(shape=(1,), signature=(-1,))
    graph.op("STRIDED_SLICE", values((40,)), begin, graph.op("ADD", begin, [8]), [1], out=out)
    assert "its size is only known at run time" in refusal(graph)


@pytest.mark.parametrize("source", ["float32", "int8"])
def test_an_int16_zero_point_is_converted_and_moved(source):
    graph = Graph()
    x = graph.op("QUANTIZE", tensor((3, 10), source), out=result("int16", 2**-12, -1000))
    graph.op("TRANSPOSE", x, [1, 0])
    check(graph)


@pytest.mark.parametrize("between", [[], ["RELU"]])
def test_a_cpu_node_with_no_stored_shape_takes_no_other_along(between):
    graph, image = Graph(), tensor((1, 8, 8, 4))
    x = graph.op("NEG", image)
    for op in between:
        x = graph.op(op, x)
    graph.op("ADD", convolution(graph, convolution(graph, x, 4, 8), 8, 4), image)
    assert refusal(graph, exclude="NEG").count("On the CPU") == 1


def test_a_transposed_convolution_refuses_an_input_of_another_size():
    x = tensor((1, 4, 4, 3))
    inputs = [1, 8, 8, 2], weights_for(x, (2, 3, 3, 3))[0], x
    graph = single("TRANSPOSE_CONV", *inputs, out=result(), padding=SAME, strideW=2, strideH=2)
    check(graph)
    with pytest.raises(RuntimeError, match="output shape does not fit"):
        run(delegated(graph), [values((1, 8, 8, 3))])


@pytest.mark.parametrize("function", ["SIN", "COS", "FLOOR"])
def test_fp16_leaves_the_weights_that_make_angles_whole(function):
    graph, positions = Graph(), np.arange(1000, 1016, dtype=np.float32).reshape(16, 1)
    angles = graph.op("BATCH_MATMUL", positions, const(values((1, 16), low=0.1, high=1)))
    graph.op(function, angles)
    check(graph, tolerance=2e-4, precision="fp16")


@pytest.mark.parametrize(
    ("op", "types", "message"),
    [
        ("CONV_2DD", "float32", "no builtin"),
        ("UNIQUE", "flaot32", "no types"),
        ("NEG", "", "already"),
    ],
)
def test_a_visitor_with_a_slip_in_its_registration_is_an_error(op, types, message):
    with pytest.raises(ValueError, match=message):
        visits(op, types)(lambda node: node.input(0))
