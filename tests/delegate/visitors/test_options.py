"""Tests the options and corner cases that test_parity.py's one case for each op does not reach."""

import numpy as np
import pytest

from kit.data import sparse, tensor, values, weights_for, wider
from kit.models import RELU, SAME, VALID, Graph, T, const, result, single
from support.recurrent import lstm
from support.running import assert_close, check, delegated, invoke, litert, reference, run
from tflite_gl import GLDelegate

STRIDES = {"strideW": 1, "strideH": 1}


@pytest.mark.parametrize("shape", [(1,), (3, 1), (2, 3, 5), (1, 2, 3, 64), (1, 100_000)])
@pytest.mark.parametrize("op", ["SOFTMAX", "LOG_SOFTMAX"])
def test_softmax_of_any_shape_with_huge_logits_and_masks(op, shape):
    x = values(shape) * 5 + np.float32(3e4)
    x[..., 1::3] = -np.inf
    check(single(op, x, **({"beta": 1.0} if op == "SOFTMAX" else {})), tolerance=1e-4)


@pytest.mark.parametrize("beta", [0.0, -1.5, 0.01, 40.0])
def test_softmax_with_any_beta(beta):
    check(single("SOFTMAX", values((3, 9)), beta=beta))


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_softmax_to_16_bits(dtype):
    check(single("SOFTMAX", tensor((5, 9), dtype), out=result("int16", 2**-16, -32768), beta=1.0))


@pytest.mark.parametrize("order", [(5, 3, 1, 0, 2, 4), (1, 0, 2, 4, 3, 5), (-1, 0, 1, 2, 3, 4)])
def test_transpose_of_rank_6(order):
    x = values((2, 3, 2, 5, 3, 4))
    check(single("TRANSPOSE", x, order), expected=[x.transpose(order)])


@pytest.mark.parametrize("dtype", ["float32", "int8"])
@pytest.mark.parametrize(("depth", "outputs"), [(4, 16), (3, 6), (1, 4)])
def test_grouped_convolution(dtype, depth, outputs):
    x = tensor((2, 5, 6, 2 * depth), dtype)
    filters = weights_for(x, (outputs, 3, 3, depth))
    check(single("CONV_2D", x, *filters, out=wider(x), padding=SAME, **STRIDES))


@pytest.mark.parametrize("dtype", ["float32", "int8", "uint8", "int16"])
@pytest.mark.parametrize("op", ["CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"])
def test_weights_given_at_run_time(op, dtype):
    x = tensor((2, 5, 6, 7), dtype)
    shape, axis = {"CONV_2D": ((5, 2, 3, 7), 0), "FULLY_CONNECTED": ((5, 42), 0)}.get(
        op, ((1, 2, 3, 7), 3)
    )
    options = {} if op == "FULLY_CONNECTED" else {"padding": VALID, **STRIDES}
    options |= {"depthMultiplier": 1} if axis else {}
    check(single(op, x, *weights_for(x, shape, axis, constant=False), out=wider(x), **options))


@pytest.mark.parametrize("size", [(1, 9), (5, 5), (9, 9), (4, 1)])
@pytest.mark.parametrize(("stride", "dilation"), [(1, 1), (1, 3), (2, 2), (3, 1)])
def test_depthwise_windows(size, stride, dilation):
    x = tensor((2, 40, 13, 5))
    options = {"strideW": stride, "strideH": stride, "depthMultiplier": 1, "padding": SAME}
    options |= {"dilationWFactor": dilation, "dilationHFactor": dilation}
    check(single("DEPTHWISE_CONV_2D", x, *weights_for(x, (1, *size, 5), 3), **options))


def test_int16_sums_beyond_32_bits():
    x = T(np.full((1, 2000), 32000, np.int16), 1e-4)
    weights = const(np.full((3, 2000), 127, np.int8), scale=1e-3)
    check(single("FULLY_CONNECTED", x, weights, None, out=result("int16", 0.03), keepNumDims=True))


def test_fully_connected_rounds_ties_as_doubles_do():
    x = T(np.arange(-128, 128, dtype=np.int8)[:, None], 0.5)
    weights = const(np.int8([[1], [3], [-9], [5]]), scale=0.5)
    for scale in (1.5, 2.5, 0.5, 3.5):
        check(single("FULLY_CONNECTED", x, weights, None, out=result("int8", scale)))


def _packed_in_4_bits(weights, scales):
    nibbles = weights.reshape(-1, 2).astype(np.uint8) & 15
    packed = nibbles[:, 0] | nibbles[:, 1] << 4
    return T(packed, scales, constant=True, dtype="int4", shape=weights.shape)


@pytest.mark.parametrize("bits", [8, 4])
def test_quantized_weights_with_float_activations(bits):
    x, scales = values((3, 32)), values((6,), low=0.01, high=0.1)
    stored = values((6, 32), "int8", -7, 7)
    weights = const(stored, scale=scales) if bits == 8 else _packed_in_4_bits(stored, scales)
    expected = x @ (stored * scales[:, None]).T
    check(single("FULLY_CONNECTED", x, weights, None), expected=[expected])


def test_embedding_lookup_in_a_quantized_table():
    table = const(values((9, 6), "int8"), scale=values((9,), low=0.01, high=0.1))
    check(single("EMBEDDING_LOOKUP", np.int32([8, 0, 3, 3]), table, out=result()))


def test_sparse_weights_of_a_fully_connected_node():
    x, dense = values((2, 8)), values((6, 8)) * values((6, 2), "bool").repeat(4, axis=1)
    check(single("FULLY_CONNECTED", x, sparse(dense, 4), None), expected=[x @ dense.T])


@pytest.mark.parametrize(("adjoint_x", "adjoint_y"), [(False, False), (True, False), (True, True)])
def test_batch_matmul_adjoints(adjoint_x, adjoint_y):
    a, b = values((3, 5, 5)), values((2, 1, 5, 5), seed=1)
    check(single("BATCH_MATMUL", a, b, adjX=adjoint_x, adjY=adjoint_y))


@pytest.mark.parametrize("dtype", ["float32", "int8", "int16"])
@pytest.mark.parametrize("options", [{}, {"alignCorners": True}, {"halfPixelCenters": True}])
@pytest.mark.parametrize("op", ["RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"])
def test_resize_modes(op, options, dtype):
    for size in ([10, 14], [3, 2], [1, 23]):
        check(single(op, tensor((2, 5, 7, 3), dtype), size, **options))


@pytest.mark.parametrize(
    ("bounds", "masks"),
    [
        (([0, 1], [0, 3], [1, 1]), {"ellipsisMask": 1}),
        (([0, 0, 1], [0, 0, 4], [1, 1, 2]), {"newAxisMask": 2, "beginMask": 1, "endMask": 1}),
        (([-1, 9, -9], [0, -9, 9], [1, -2, 3]), {"shrinkAxisMask": 1}),
        (
            ([0, 0, 2], [0, 0, 0], [1, 1, 1]),
            {"ellipsisMask": 2, "newAxisMask": 1, "shrinkAxisMask": 4},
        ),
        (([1, 0, 2], [2, 2, 3], [1, 1, 1]), {"offset": True}),
        (([2, 1, 0], [1, 3, 5], [1, 1, 1]), {}),
    ],
)
def test_strided_slice_masks(bounds, masks):
    check(single("STRIDED_SLICE", values((3, 4, 5)), *bounds, **masks))


def test_slices_that_start_where_the_data_says():
    x, start = values((3, 4, 5)), np.int32([1, 2, 0])
    check(single("SLICE", x, start, [2, 1, 5]))
    masks = {"shrinkAxisMask": 2, "beginMask": 5, "endMask": 5}
    check(single("STRIDED_SLICE", x, start, start + 1, [1, 1, 1], **masks))


@pytest.mark.parametrize("index_type", ["int16", "int32", "int64"])
@pytest.mark.parametrize(("axis", "batch"), [(0, 0), (-1, 0), (2, 1), (1, 1), (2, 2), (3, -1)])
def test_gather_axes(axis, batch, index_type):
    indices = values((2, 3, 2), index_type, 0, 1)
    check(single("GATHER", values((2, 3, 4, 5)), indices, axis=axis, batchDims=batch))


@pytest.mark.parametrize("bad", [-1, 4, 2**31 - 1])
@pytest.mark.parametrize("op", ["GATHER", "GATHER_ND", "EMBEDDING_LOOKUP", "SCATTER_ND"])
def test_an_index_out_of_range_is_an_error_and_the_next_run_works(op, bad):
    table, rows = const(values((4, 6))), np.int32([[3], [0]] if "ND" in op else [3, 0])
    inputs = {
        "EMBEDDING_LOOKUP": (rows, table),
        "SCATTER_ND": (rows, const(values((2, 6))), [4, 6]),
    }
    graph = single(op, *inputs.get(op, (table, rows)), out=result())
    for interpreter, words in (
        (reference(graph), None),
        (delegated(graph), f"{op}.*out of bounds"),
    ):
        with pytest.raises(RuntimeError, match=words):
            run(interpreter, [np.where(rows == 0, bad, rows).astype(np.int32)])
    assert_close(invoke(interpreter, [rows]), run(reference(graph), [rows]))


def test_an_int64_index_is_not_cut_to_32_bits():
    graph = single("GATHER", values((4, 6)), np.int64([2**32]))
    with pytest.raises(RuntimeError, match="out of bounds"):
        run(delegated(graph), graph.feeds)


@pytest.mark.parametrize("op", ["DIV", "FLOOR_DIV", "FLOOR_MOD"])
def test_integer_division_by_zero_is_an_error(op):
    graph = single(op, np.int32([1, 2]), np.int32([1, 0]))
    with pytest.raises(RuntimeError, match="division by zero"):
        run(delegated(graph), graph.feeds)


EMPTY = np.zeros((2, 0, 3), np.float32)


@pytest.mark.parametrize(
    "graph",
    [
        single("ADD", EMPTY, values((3,))),
        single("SUM", EMPTY, [1]),
        single("REDUCE_PROD", EMPTY, [1]),
        single("TRANSPOSE", EMPTY, [2, 0, 1]),
        single("RESHAPE", EMPTY, [0, 6]),
        single("CONCATENATION", EMPTY, values((2, 4, 3)), axis=1),
        single("GATHER", values((4, 3)), np.zeros(0, np.int32)),
        single("SLICE", values((4, 3)), [1, 0], [0, 3]),
        single("TILE", values((4, 3)), [0, 2]),
        single("SOFTMAX", EMPTY, beta=1.0),
    ],
    ids=lambda graph: graph.ops[0].name,
)
def test_empty_tensors(graph):
    check(graph)


@pytest.mark.parametrize("op", ["ADD", "MAXIMUM", "LESS", "PACK"])
def test_scalars(op):
    options = {"LESS": {"out": result("bool")}, "PACK": {"valuesCount": 2}}.get(op, {})
    check(single(op, values(()), values((), seed=1), **options))


def test_padding_with_a_value_given_at_run_time():
    check(single("PADV2", values((2, 3)), [[1, 0], [2, 3]], values((1,))))


def test_select_by_rows():
    a = tensor((3, 4, 2))
    check(
        single("SELECT", np.array([True, False, True]), a, values((3, 4, 2), seed=1), out=a.like())
    )


def test_concatenation_requantizes_uint8():
    a, b = tensor((3, 90), "uint8"), tensor((3, 70), "uint8", scale=0.031, zero=17)
    check(single("CONCATENATION", a, b, axis=1))


def test_int16_addition_with_scales_that_are_powers_of_two():
    a, b = tensor((99,), "int16", scale=2**-9), tensor((99,), "int16", scale=2**-12, seed=1)
    check(single("ADD", a, b, potScaleInt16=True, fusedActivationFunction=RELU))


def test_per_channel_quantization():
    scales = values((4,), low=0.01, high=0.05)
    graph = Graph()
    stored = graph.op(
        "QUANTIZE",
        values((3, 4, 5)),
        out=result("int8", scales, [1, -4, 0, 9], axis=1, shape=(3, 4, 5)),
    )
    graph.op("DEQUANTIZE", stored, out=result())
    check(graph)


def test_arg_max_takes_the_first_of_equals_and_treats_nan_as_the_cpu_does():
    x = np.float32([[1, 3, 3, 0], [np.nan, 1, 2, 0], [1, np.nan, 2, 2], [-np.inf] * 4])
    x = np.vstack([x, np.float32([[np.nan] * 4, [np.nan, np.inf, -np.inf, np.nan]])])
    for op in ("ARG_MAX", "ARG_MIN"):
        for data, axis in ((x, 1), (x[..., None], 1), (x.T.copy(), 0)):
            check(single(op, data, [axis], out=result("int32"), outputType=2))


@pytest.mark.parametrize("k", [1, 5, 3000])
def test_top_k_of_a_long_row(k):
    x = tensor((2, 3000))
    check(single("TOPK_V2", x, k, out=[x.like(), result("int32")]))


LSTM_VARIANTS = [{}, {"cifg": True}, {"project": True}, {"norm": True}, {"time_major": True}]


@pytest.mark.parametrize("dtype", ["float32", "int8"])
@pytest.mark.parametrize("variant", [*LSTM_VARIANTS, {"peephole": True}], ids=str)
def test_lstm_variants_keep_their_state(variant, dtype):
    check(lstm("UNIDIRECTIONAL_SEQUENCE_LSTM", dtype, **variant), runs=3)


def test_lstm_with_everything():
    check(lstm("LSTM", "float32", cifg=True, peephole=True, project=True, norm=True), runs=3)


def test_lstm_with_quantized_weights():
    # The CPU rounds this LSTM's activations to 8 bits, and the delegate does not.
    check(lstm("UNIDIRECTIONAL_SEQUENCE_LSTM", "hybrid", peephole=True), tolerance=2e-2, runs=2)


def test_basic_lstm():
    x, previous, state = values((2, 5)), values((2, 3)), values((2, 3), seed=1)
    inputs = x, previous, const(values((12, 8))), const(values((12,))), state
    options = {"kernelType": 1, "fusedActivationFunction": 4, "version": 2}
    graph = single("LSTM", *inputs, out=[result() for _ in range(4)], **options)
    ours = litert.Interpreter(
        model_content=graph.build(), experimental_delegates=[GLDelegate(strict=True)]
    )
    assert_close(run(ours, graph.feeds), run(reference(graph), graph.feeds))
