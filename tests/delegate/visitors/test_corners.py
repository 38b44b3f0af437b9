"""Tests NaNs, signed zeros, odd fused activations, and NumPy with 32-bit default integers."""

import numpy as np
import pytest

from kit.data import tensor, values, weights_for, wider
from kit.models import TANH, T, const, result, single
from support.cases import CASES
from support.cases.elementwise import every_value
from support.running import assert_close, check, delegated, litert, reference, run
from tflite_gl import GLDelegate

NAN, INF = np.nan, np.inf


@pytest.mark.parametrize("op", ["MAXIMUM", "MINIMUM"])
@pytest.mark.parametrize("constant", [False, True])
def test_extremes_choose_between_nans_and_zeros_as_the_cpu_does(op, constant):
    x = np.float32([NAN, 0, -0.0, 1, -1])
    for other in x:
        for order in (1, -1):
            graph = single(op, *[T(other, constant=constant), x][::order])
            actual, expected = (run(load(graph), graph.feeds) for load in (delegated, reference))
            assert actual[0].tobytes() == expected[0].tobytes()


@pytest.mark.parametrize("op", ["REDUCE_MAX", "REDUCE_MIN"])
@pytest.mark.parametrize("axes", [[0], [1], [0, 1]])
def test_reductions_pass_over_nans_as_the_cpu_does(op, axes):
    for x in ([[NAN, 1], [2, 3]], [[1, NAN], [2, NAN]], [[INF] * 2] * 2, [[-INF] * 2] * 2):
        check(single(op, np.float32(x), axes))


def test_top_k_ranks_nans_last():
    x = np.float32([NAN, -INF, 3, -NAN, INF])
    graph = single("TOPK_V2", x, 4, out=[result(), result("int32")])
    check(graph, expected=[x[[4, 2, 1, 0]], np.int32([4, 2, 1, 0])])


def test_quantize_saturates_whatever_is_too_large():
    graph = single("QUANTIZE", np.float32([INF, 1e30, -INF, NAN]), out=result("int8", 0.1))
    check(graph, expected=[np.int8([127, 127, -128, -128])])


def test_a_nan_fills_its_row_of_an_l2_normalization():
    check(single("L2_NORMALIZATION", np.float32([[1, NAN, 3, 2], [0, 0, 0, 0], [3, 4, 0, 0]])))


@pytest.mark.parametrize(("size", "stride"), [(3, 2), (1, 2), (4, 3), (5, 2)])
def test_a_transposed_convolution_spreads_a_nan_by_its_taps_alone(size, stride):
    x = tensor((1, 6, 6, 2))
    x.data[0, 2, 3, 0], x.data[0, 5, 0, 1] = NAN, INF
    weights, _ = weights_for(x, (3, size, size, 2))
    shape, options = [1, 6 * stride, 6 * stride, 3], {"strideW": stride, "strideH": stride}
    check(single("TRANSPOSE_CONV", shape, weights, x, out=result(), **options))


@pytest.mark.parametrize("op", ["ADD", "MUL", "CONV_2D", "AVERAGE_POOL_2D"])
@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_a_fused_tanh_that_the_cpu_ignores(op, dtype):
    graph = CASES[op](op, dtype).graph
    graph.ops[0].options["fusedActivationFunction"] = TANH
    check(graph)


def test_a_fused_tanh_after_a_product():
    x, stored = values((3, 8)), values((5, 8), "int8", -127)
    for weights in (const(stored, scale=0.01), const(stored * 0.01, np.float32)):
        graph = single("FULLY_CONNECTED", x, weights, None, fusedActivationFunction=TANH)
        check(graph, expected=[np.tanh(x @ np.float32(stored.T * 0.01))])
    # The CPU runs only the one with quantized weights, whose inputs it rounds.
    graph.ops[0].inputs[1] = const(stored, scale=0.01)
    check(graph, tolerance=3e-2)


@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_quantized_negation_wraps_as_the_cpu_does(dtype):
    x = every_value(dtype)
    check(single("NEG", x, out=wider(x)))


def _narrow_by_default(function):
    """Wraps a NumPy function to default to int32, as it does on 32-bit systems."""

    def narrow(*arguments, **keywords):
        made = function(*arguments, **keywords)
        given = [*arguments, *keywords.values()]
        typed = any(isinstance(a, np.dtype | type | str | np.ndarray | np.generic) for a in given)
        fits = made.dtype == np.int64 and (np.abs(made) < 2**31).all()
        return made.astype(np.int32) if fits and not typed else made

    return narrow


@pytest.mark.parametrize(
    "graph",
    [
        single("BITCAST", values((5, 2), "int32"), out=result("int64")),
        single("BITCAST", values((5, 8), "int8"), out=result("int64")),
        single("BITCAST", values((5,), "int64"), out=result("int16")),
        single("RANGE", *(const(n, np.int64) for n in (2**31 - 2, 2**31 + 2, 1))),
        *(CASES[op](op, "int16").graph for op in ("TANH", "CONV_2D", "RESIZE_BILINEAR", "SOFTMAX")),
    ],
    ids=lambda graph: graph.ops[0].name,
)
def test_with_32_bit_default_integers(graph, monkeypatch):
    content = graph.build()
    for name in ("arange", "array", "asarray"):
        monkeypatch.setattr(np, name, _narrow_by_default(getattr(np, name)))
    actual = run(
        litert.Interpreter(model_content=content, experimental_delegates=[GLDelegate(strict=True)]),
        graph.feeds,
    )
    monkeypatch.undo()
    assert_close(actual, run(reference(content), graph.feeds))


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_a_tiny_quantized_quotient_is_zero(dtype):
    """For such quotients the CPU kernel shifts by more than 31 bits, so it is no oracle."""
    a, b = tensor((40, 7), dtype), tensor((40, 7), dtype, 127 if dtype == "int8" else 255)
    a.data[:] = a.zero + values(a.shape, "int8", -2, 2).astype(int)
    check(single("DIV", a, b, out=a.like(scale=0.5)), expected=[np.full_like(a.data, a.zero)])


def test_the_nans_of_a_window_are_passed_over():
    window = (const([n], np.int64) for n in (3, 1, 1))
    graph = single(
        "REDUCE_WINDOW", np.float32([5, NAN, 1, NAN]), np.float32(0), *window, reduceFunction=4
    )
    ours = litert.Interpreter(
        model_content=graph.build(), experimental_delegates=[GLDelegate(strict=True)]
    )
    assert_close(run(ours, graph.feeds), [np.float32([5, 1])])
