"""Test cases for convolutions, matrix products, pools, resizes and recurrent layers."""

from flatbuffers import flexbuffers

from kit.data import tensor, weights_for, wider
from kit.models import RELU6, SAME, single
from support import recurrent
from support.cases.registry import SHAPE, Case, case

WINDOW = {"padding": SAME, "strideW": 2, "strideH": 1, "fusedActivationFunction": RELU6}


@case("CONV_2D DEPTHWISE_CONV_2D")
def _convolution(op, dtype):
    x = tensor((2, 7, 9, 6), dtype)
    if op == "CONV_2D":
        return Case(single(op, x, *weights_for(x, (7, 3, 2, 6)), out=wider(x), **WINDOW))
    filters = weights_for(x, (1, 3, 2, 12), axis=3)
    return Case(single(op, x, *filters, out=wider(x), depthMultiplier=2, **WINDOW))


@case("CONV_3D")
def _convolution_3d(op, dtype):
    x = tensor((2, 5, 6, 7, 3))
    filters = weights_for(x, (2, 3, 2, 3, 5), axis=4)
    return Case(single(op, x, *filters, strideD=2, dilationHFactor=2, **WINDOW))


@case("TRANSPOSE_CONV")
def _transpose_convolution(op, dtype):
    x = tensor((2, 4, 5, 6), dtype)
    weights, bias = weights_for(x, (7, 3, 3, 6))
    return Case(single(op, [2, 4, 10, 7], weights, x, bias, out=wider(x), version=3, **WINDOW))


@case("FULLY_CONNECTED")
def _fully_connected(op, dtype):
    x = tensor((3, 2, 19), dtype)
    return Case(single(op, x, *weights_for(x, (11, 19), per_channel=False), out=wider(x)))


@case("BATCH_MATMUL")
def _batch_matmul(op, dtype):
    a, b = tensor((2, 1, 5, 7), dtype), tensor((3, 6, 7), dtype)
    return Case(single(op, a, b, out=wider(a, 20), adjY=True))


@case("AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D")
def _pool(op, dtype):
    return Case(single(op, tensor((2, 7, 9, 6), dtype), filterWidth=3, filterHeight=2, **WINDOW))


@case("RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR")
def _resize(op, dtype):
    steps = op == "RESIZE_BILINEAR" and dtype == "uint8"
    x = tensor(SHAPE, dtype)
    nearest = x.data[:, [0, 0, 1, 1, 1, 2, 2]][:, :, [0, 1, 3, 4]] if "NEAREST" in op else None
    return Case(single(op, x, [7, 4], halfPixelCenters=True), nearest, steps)


@case("LSTM UNIDIRECTIONAL_SEQUENCE_LSTM")
def _lstm(op, dtype):
    return Case(recurrent.lstm(op, dtype))


@case("BIDIRECTIONAL_SEQUENCE_LSTM")
def _bidirectional_lstm(op, dtype):
    return Case(recurrent.bidirectional_lstm(dtype))


@case("RNN UNIDIRECTIONAL_SEQUENCE_RNN")
def _rnn(op, dtype):
    return Case(recurrent.rnn(op, dtype))


@case("BIDIRECTIONAL_SEQUENCE_RNN")
def _bidirectional_rnn(op, dtype):
    return Case(recurrent.bidirectional_rnn(dtype))


@case("SVDF")
def _svdf(op, dtype):
    return Case(recurrent.svdf(dtype))


@case("CONV_3D_TRANSPOSE")
def _transpose_convolution_3d(op, dtype):
    x = tensor((2, 3, 5, 4, 3))
    weights, bias = weights_for(x, (3, 2, 3, 5, 3), axis=3)
    options = {"strideD": 2, "dilationHFactor": 2, **WINDOW}
    return Case(single(op, [2, 5, 5, 7, 5], weights, x, bias, out=x.like(), **options))


@case("aeq.hadamard_rotation")
def _hadamard(op, dtype, size=64):
    x = tensor((2, 3, 3 * size))
    options = flexbuffers.Dumps({"hadamard_size": size, "random_binary_vector": [1] * size})
    graph = single(op, x, out=x.like(shape=x.shape), custom=bytes(options))
    return Case(graph, resolver="BUILTIN_WITHOUT_DEFAULT_DELEGATES")
