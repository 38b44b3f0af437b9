"""One case for each operator, in any of its types. test_parity.py runs every pair.

A case gives a graph, and may give NumPy's answer for types that have no reference kernel.
"""

import operator
import struct
from dataclasses import dataclass

import numpy as np
from flatbuffers import flexbuffers

from support import recurrent
from support.data import QUANTIZED, gelu, sparse, tensor, values, weights_for, wider
from support.models import RELU6, SAME, VALID, Graph, T, const, result, single

CASES = {}
SHAPE = (2, 3, 5, 6)


@dataclass
class Case:
    graph: Graph
    numpy: object = None
    steps: int = 0
    resolvers: tuple = ("BUILTIN_REF", "BUILTIN_WITHOUT_DEFAULT_DELEGATES")


def case(ops):
    def register(function):
        for op in ops.split():
            CASES[op] = function
        return function

    return register


def moved(ops, numpy, *extra, shape=SHAPE, outputs=None, **options):
    """An op that only rearranges its first input."""

    @case(ops)
    def build(op, dtype):
        x = tensor(shape, dtype)
        out = outputs and [x.like() for _ in range(outputs)]
        return Case(single(op, x, *extra, out=out, **options), numpy(x.data))


def _blocks(x, shape, order, final):
    return x.reshape(shape).transpose(order).reshape(final)


PADDING = [[0, 1], [2, 0], [1, 1], [3, 2]]
SWAP = (0, 1, 3, 2, 4, 5)
moved("RESHAPE", lambda x: x.reshape(9, 20), [9, -1])
moved("SQUEEZE", lambda x: x[0], shape=(1, 3, 1, 5), squeezeDims=[0])
moved("EXPAND_DIMS", lambda x: x[..., None], -1)
moved("TRANSPOSE", lambda x: x.transpose(3, 0, 2, 1), [3, 0, 2, 1])
moved("REVERSE_V2", lambda x: x[:, ::-1], [1])
moved("TILE", lambda x: np.tile(x, (1, 2, 1, 3)), [1, 2, 1, 3])
moved("BROADCAST_TO", lambda x: np.broadcast_to(x, SHAPE), SHAPE, shape=(3, 1, 6))
moved("SLICE", lambda x: x[1:, :2, 1:4, 2:], [1, 0, 1, 2], [1, 2, 3, -1])
moved("STRIDED_SLICE", lambda x: x[:2, 2:0:-1, 1:5:2], [0, 2, 1], [2, 0, 5], [1, -1, 2])
moved("MIRROR_PAD", lambda x: np.pad(x, PADDING, "reflect"), PADDING, mode=0)
moved("GATHER", lambda x: x[:, :, [4, 0, 4]], T(np.int32([4, 0, 4])), axis=2)
moved("GATHER_ND", lambda x: x[[1, 0], [2, 1]], T(np.int32([[1, 2], [0, 1]])))
moved("UNPACK", lambda x: list(x.swapaxes(0, 1)), outputs=3, num=3, axis=1)
moved("SPLIT_V", lambda x: np.split(x, [1], 3), [1, -1], 3, outputs=2, numSplits=2)
moved(
    "DEPTH_TO_SPACE",
    lambda x: _blocks(x, (2, 3, 5, 2, 2, 3), SWAP, (2, 6, 10, 3)),
    shape=(2, 3, 5, 12),
    blockSize=2,
)
moved(
    "SPACE_TO_DEPTH",
    lambda x: _blocks(x, (2, 3, 2, 5, 2, 3), SWAP, (2, 3, 5, 12)),
    shape=(2, 6, 10, 3),
    blockSize=2,
)
moved(
    "BATCH_TO_SPACE_ND",
    lambda x: _blocks(x, (2, 3, 2, 2, 2, 5), (2, 3, 0, 4, 1, 5), (2, 4, 6, 5))[:, 1:, :4],
    [2, 3],
    [[1, 0], [0, 2]],
    shape=(12, 2, 2, 5),
)


@case("SPACE_TO_BATCH_ND")
def _space_to_batch(op, dtype):
    x = tensor((2, 3, 4, 5), dtype)
    padded = np.pad(x.data, [(0, 0), (1, 0), (0, 2), (0, 0)], constant_values=x.zero)
    expected = _blocks(padded, (2, 2, 2, 2, 3, 5), (2, 4, 0, 1, 3, 5), (12, 2, 2, 5))
    return Case(single(op, x, [2, 3], [[1, 0], [0, 2]]), expected)


@case("PAD PADV2")
def _pad(op, dtype):
    x, fill = tensor(SHAPE, dtype), tensor((), dtype, constant=True)
    expected = np.pad(x.data, PADDING, constant_values=x.zero if op == "PAD" else fill.data)
    return Case(single(op, x, PADDING, *[fill] * (op == "PADV2")), expected)


@case("SPLIT")
def _split(op, dtype):
    x = tensor(SHAPE, dtype)
    return Case(single(op, -1, x, out=[x.like(), x.like()], numSplits=2), np.split(x.data, 2, -1))


@case("CONCATENATION PACK")
def _join(op, dtype):
    pieces = [tensor(SHAPE, dtype, seed=seed) for seed in range(3)]
    join, options = (np.stack, {"valuesCount": 3}) if op == "PACK" else (np.concatenate, {})
    return Case(single(op, *pieces, axis=-1, **options), join([p.data for p in pieces], -1))


@case("SELECT SELECT_V2")
def _select(op, dtype):
    condition, a, b = tensor(SHAPE, "bool"), tensor(SHAPE, dtype), tensor(SHAPE, dtype, seed=1)
    return Case(single(op, condition, a, b, out=a.like()), np.where(condition.data, a.data, b.data))


@case("FILL")
def _fill(op, dtype):
    x = tensor((), dtype)
    return Case(single(op, [3, 7], x, out=x.like()), np.full((3, 7), x.data))


@case("DYNAMIC_UPDATE_SLICE")
def _update(op, dtype):
    x, update = tensor(SHAPE, dtype), tensor((1, 3, 2, 3), dtype)
    expected = x.data.copy()
    expected[1:, :, 3:, :3] = update.data
    return Case(single(op, x, update, np.int32([1, 0, 9, -2])), expected)


@case("SHAPE RANK ZEROS_LIKE")
def _of_shape(op, dtype):
    x = tensor(SHAPE, dtype)
    if op == "ZEROS_LIKE":
        return Case(single(op, x))
    options = {"outType": 2} if op == "SHAPE" else {}
    expected = np.int32(SHAPE if op == "SHAPE" else 4)
    return Case(single(op, x, out=result("int32"), **options), expected)


@case("RANGE BROADCAST_ARGS")
def _of_constants(op, dtype):
    numbers = (9, -4, -3) if op == "RANGE" else ([3, 1], [2, 1, 5])
    expected = np.array([9, 6, 3, 0, -3] if op == "RANGE" else [2, 3, 5], dtype)
    return Case(single(op, *(const(number, dtype) for number in numbers)), expected)


@case("STABLEHLO_BROADCAST_IN_DIM")
def _broadcast_in_dim(op, dtype):
    x = tensor((5, 3), dtype)
    expected = np.broadcast_to(x.data.T[None, :, :, None], SHAPE)
    return Case(single(op, x, out=x.like(shape=SHAPE), custom=b""), expected)


@case("EMBEDDING_LOOKUP")
def _embedding(op, dtype):
    table = tensor((7, 2, 5), dtype, zero=0, constant=True)
    return Case(single(op, np.int32([6, 0, 3]), table, out=table.like()), table.data[[6, 0, 3]])


@case("SCATTER_ND")
def _scatter(op, dtype):
    updates = tensor((4, 5), dtype, 0, 60, scale=None)
    indices = np.int32([[1, 2], [0, 0], [1, 2], [2, 1]])
    return Case(single(op, indices, updates, [3, 4, 5], out=updates.like()))


@case("ONE_HOT")
def _one_hot(op, dtype):
    on, off = T(np.ones((), dtype)), T(np.zeros((), dtype))
    return Case(single(op, np.int32([[0, 4, -1], [2, 9, 1]]), 5, on, off, out=on.like(), axis=1))


@case("READ_VARIABLE ASSIGN_VARIABLE VAR_HANDLE")
def _variable(op, dtype):
    graph, x = Graph(), tensor(SHAPE, dtype)
    handle = graph.op("VAR_HANDLE", out=result("resource"), sharedName="v")
    graph.op("ASSIGN_VARIABLE", handle, x, out=[])
    graph.op("READ_VARIABLE", handle, out=x.like(shape=SHAPE))
    return Case(graph, x.data)


def _small(dtype):
    """Bounds within which wide integers do not overflow."""
    return (-30000, 30000) if dtype == "int32" else (0, 60000) if dtype == "uint32" else ()


@case("ADD SUB MUL SQUARED_DIFFERENCE MAXIMUM MINIMUM")
def _arithmetic(op, dtype):
    bounds = (-(2**31), 2**31) if dtype == "int64" else _small(dtype)
    bounds = (-20000, 20000) if (op, dtype) == ("SQUARED_DIFFERENCE", "int32") else bounds
    a, b = tensor(SHAPE, dtype, *bounds), tensor((3, 1, 6), dtype, *bounds)
    functions = {"ADD": np.add, "SUB": np.subtract, "MAXIMUM": np.maximum, "MINIMUM": np.minimum}
    plain = functions.get(op, np.multiply)(a.data, b.data) if a.scale is None else None
    if op in ("MAXIMUM", "MINIMUM"):
        return Case(single(op, a, b), plain)
    b.scale = b.scale and b.scale * 0.71
    return Case(single(op, a, b, out=wider(a, 1.37 if op in functions else 6.1)), plain)


@case("DIV FLOOR_DIV FLOOR_MOD STABLEHLO_REMAINDER")
def _division(op, dtype):
    a, b = tensor(SHAPE, dtype, -100 if dtype != "uint8" else 0), tensor((5, 1), dtype)
    b.data[...] = np.array([[3], [90], [7], [-50], [-1]]).astype(b.dtype)
    if op == "DIV":
        # The reference kernel shifts by more than 31 bits for a quotient this near to zero.
        a.data[np.abs(a.data.astype(float) - a.zero) < 8] = 100
        return Case(
            single(op, a, b, out=wider(a, 1 if dtype != "int16" else 900)), steps=bool(a.scale)
        )
    a.scale = b.scale = None
    function = {"FLOOR_DIV": np.floor_divide, "FLOOR_MOD": np.mod}.get(op, np.fmod)
    return Case(single(op, a, b, custom=_unless_builtin(op)), function(a.data, b.data))


def _unless_builtin(op):
    """No runtime loads these ops, so their visitors are reached under a custom op's name."""
    return b"" if op.startswith("STABLEHLO") and op != "STABLEHLO_SHIFT_LEFT" else None


@case("STABLEHLO_CLAMP")
def _clamp(op, dtype):
    low, x, high = (T(values(SHAPE, dtype, a, b)) for a, b in ((-9, -1), (-12, 12), (1, 9)))
    return Case(single(op, low, x, high, custom=b""), np.clip(x.data, low.data, high.data))


@case("ADD_N")
def _add_n(op, dtype):
    return Case(single(op, *(tensor(SHAPE, dtype, *_small(dtype), seed=i) for i in range(4))))


@case("POW ATAN2")
def _two_arguments(op, dtype):
    if op == "ATAN2":
        return Case(single(op, values(SHAPE), values(SHAPE, seed=1)))
    return Case(single(op, values(SHAPE, dtype, -3, 3), np.arange(6).astype(dtype)))


@case("BITWISE_XOR RIGHT_SHIFT STABLEHLO_SHIFT_LEFT")
def _bitwise(op, dtype):
    a, b = values(SHAPE, dtype), values(SHAPE, dtype, 0, 7, seed=1)
    function = {"BITWISE_XOR": operator.xor, "RIGHT_SHIFT": operator.rshift}.get(
        op, operator.lshift
    )
    return Case(single(op, a, b), function(a, b))


@case("EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL LOGICAL_AND LOGICAL_OR")
def _comparison(op, dtype):
    a, b = tensor(SHAPE, dtype), tensor((5, 6), dtype)
    a.data[0, 0] = b.data
    function = getattr(np, op.lower())
    return Case(single(op, a, b, out=result("bool")), function(a.data, b.data))


@case("CEIL FLOOR ROUND SIN COS NEG SQUARE SIGN LOGICAL_NOT STABLEHLO_CBRT")
def _unary(op, dtype):
    x = values(SHAPE, dtype, -9, 9)
    names = {"NEG": "negative", "STABLEHLO_CBRT": "cbrt"}
    return Case(
        single(op, x, custom=_unless_builtin(op)), getattr(np, names.get(op, op.lower()))(x)
    )


def every_value(dtype, low=None):
    if dtype not in QUANTIZED:
        return tensor((50, 7), dtype, -8 if low is None else 0, 8)
    x = tensor((), dtype)
    first = np.iinfo(dtype).min if low is None else x.zero
    return T(np.arange(first, np.iinfo(dtype).max + 1).astype(dtype), x.scale, x.zero)


@case("ABS EXP LOG SQRT RSQRT RELU RELU6 RELU_N1_TO_1 RELU_0_TO_1 ELU GELU HARD_SWISH LEAKY_RELU")
def _pointwise(op, dtype):
    x = every_value(dtype, 0 if op in ("LOG", "SQRT", "RSQRT") else None)
    options = {"alpha": 0.3} if op == "LEAKY_RELU" else {}
    numpy = None
    if dtype == "float16":
        numpy = gelu(x.data.astype(float)).astype(dtype)
    elif dtype == "int32":
        numpy = np.abs(x.data)
    return Case(single(op, x, out=wider(x), **options), numpy, steps=dtype == "int16")


def _fractions(x, span=1):
    """The quantization that TFLite demands of results between -1 or 0 and 1."""
    if x.scale is None or x.dtype == np.int16:
        return x.like(scale=x.scale and 2**-15)
    return x.like(scale=span / 256, zero=np.iinfo(x.dtype).min + 128 * (span - 1))


@case("LOGISTIC TANH")
def _sigmoid(op, dtype):
    x = every_value(dtype)
    exact = np.tanh(x.data.astype(float) / (1 if op == "TANH" else 2))
    numpy = (exact if op == "TANH" else (exact + 1) / 2).astype(dtype) if not x.scale else None
    return Case(single(op, x, out=_fractions(x, 2 if op == "TANH" else 1)), numpy)


@case("PRELU")
def _prelu(op, dtype):
    x = tensor(SHAPE, dtype)
    alpha = tensor((5, 6), dtype, constant=True)
    alpha.scale = alpha.scale and alpha.scale / 8
    if dtype == "int16":
        alpha = tensor((5, 6), "int8", constant=True, scale=0.006)
    return Case(single(op, x, alpha, out=wider(x)))


@case("SOFTMAX LOG_SOFTMAX L2_NORMALIZATION")
def _normalization(op, dtype):
    x = tensor((4, 9, 21), dtype)
    if op == "L2_NORMALIZATION":
        return Case(single(op, x, out=_fractions(x, 2)))
    if op == "LOG_SOFTMAX":
        out = x.like(scale=1 / 16, zero=np.iinfo(dtype).max) if x.scale else None
        return Case(single(op, x, out=out), steps=1)
    weights = np.exp(x.data.astype(float) * 0.7) if dtype == "float16" else None
    numpy = None if weights is None else (weights / weights.sum(-1, keepdims=True)).astype(dtype)
    return Case(single(op, x, out=_fractions(x), beta=0.7), numpy)


@case("LOCAL_RESPONSE_NORMALIZATION")
def _local_response(op, dtype):
    # The reference kernel's window lacks its last channel, against the op's definition.
    graph = single(op, values(SHAPE), radius=2, bias=1.5, alpha=0.3, beta=0.75)
    return Case(graph, resolvers=("BUILTIN_WITHOUT_DEFAULT_DELEGATES",))


@case("CAST")
def _cast(op, dtype):
    x = values(SHAPE, dtype, 0, 100)
    target = "int32" if x.dtype.kind == "f" else "float32"
    return Case(single(op, x, out=result(target)), x.astype(target))


@case("BITCAST")
def _bitcast(op, dtype):
    x = values((3, 4), dtype)
    expected = x.view(np.int32)[..., 0] if x.itemsize == 1 else x.view(np.uint8).reshape(3, 4, -1)
    return Case(single(op, x, out=result(expected.dtype)), expected)


@case("QUANTIZE")
def _quantize(op, dtype):
    x = T(values(SHAPE, dtype, -9000, 9000), 1e-3) if dtype == "int32" else tensor(SHAPE, dtype)
    return Case(single(op, x, out=result("int8", 0.037, 11)))


@case("DEQUANTIZE")
def _dequantize(op, dtype):
    return Case(single(op, tensor(SHAPE, dtype), out=result()))


@case("DENSIFY")
def _densify(op, dtype):
    dense = values((6, 8), dtype, 1, 9) * values((6, 2), "bool").repeat(4, axis=1)
    return Case(single(op, sparse(dense, 4), out=result(dtype)), dense)


@case("MEAN SUM REDUCE_MAX REDUCE_MIN REDUCE_PROD REDUCE_ANY REDUCE_ALL")
def _reduction(op, dtype):
    bounds = (
        (-9, 9) if op == "REDUCE_PROD" else (-(2**50), 2**50) if dtype == "int64" else _small(dtype)
    )
    x = tensor(SHAPE, dtype, *(() if dtype in QUANTIZED else bounds))
    factor = {"MEAN": 0.6, "SUM": 9, "REDUCE_PROD": 20}.get(op)
    out = factor and wider(x, factor)
    axes = [0, 1] if op == "REDUCE_PROD" else [1, -1]
    return Case(single(op, x, axes, out=out))


@case("ARG_MAX ARG_MIN")
def _arg(op, dtype):
    x = tensor(SHAPE, dtype)
    expected = (np.argmax if op == "ARG_MAX" else np.argmin)(x.data, 2)
    return Case(single(op, x, [2], out=result("int64"), outputType=4), expected)


@case("CUMSUM")
def _cumsum(op, dtype):
    x = values(SHAPE, dtype, *((-(2**50), 2**50) if dtype == "int64" else _small(dtype)))
    return Case(single(op, x, 2, exclusive=True, reverse=True))


@case("TOPK_V2")
def _top_k(op, dtype):
    x = tensor((3, 77), dtype)
    x.data[:, 40:50] = x.data[:, :10]
    return Case(single(op, x, 21, out=[x.like(), result("int32")]))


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


def _windows(x, size):
    """[batch, *positions, channels, taps], for windows that tile the input."""
    view = np.lib.stride_tricks.sliding_window_view(x, size, range(1, x.ndim - 1))
    view = view[(slice(None), *(slice(None, None, n) for n in size))]
    return view.reshape(*view.shape[: x.ndim], -1)


@case("AveragePool3D MaxPool3D")
def _pool_3d(op, dtype):
    x, size = tensor((2, 4, 6, 4, 5), dtype), [1, 2, 3, 2, 1]
    builder = flexbuffers.Builder()
    with builder.Map():
        builder.String("data_format", "NDHWC")
        builder.String("padding", "VALID")
        builder.TypedVectorFromElements("ksize", size)
        builder.TypedVectorFromElements("strides", size)
    windows = _windows(x.data.astype(float), size[1:4])
    pooled = windows.max(-1) if op == "MaxPool3D" else windows.mean(-1)
    pooled = np.trunc(pooled + np.copysign(0.5, pooled)) if x.scale else pooled
    return Case(single(op, x, custom=bytes(builder.Finish())), pooled.astype(dtype))


POOL_OPTIONS = struct.pack("<10i", VALID + 1, 3, 2, 3, 2, *[0] * 5)


@case("MaxPoolingWithArgmax2D")
def _pool_with_argmax(op, dtype):
    x = values((2, 4, 6, 5))
    windows = _windows(x, (2, 3))
    expected = [windows.max(-1), (windows.argmax(-1) + 0.1).astype(dtype)]
    return Case(single(op, x, out=[result(), result()], custom=POOL_OPTIONS), expected)


@case("MaxUnpooling2D")
def _unpool(op, dtype):
    x, places = values((2, 2, 2, 5)), values((2, 2, 2, 5), "int32", 0, 5)
    expected = np.zeros((2, 4, 6, 5), dtype)
    for (b, y, column, c), place in np.ndenumerate(places):
        expected[b, 2 * y + place // 3, 3 * column + place % 3, c] = x[b, y, column, c]
    return Case(single(op, x, (places + 0.1).astype(dtype), custom=POOL_OPTIONS), expected)


@case("Resampler")
def _resampler(op, dtype):
    x, warp = values((2, 4, 6, 5)), values((2, 4, 6, 2), low=-2, high=7)
    across = np.maximum(1 - np.abs(warp[..., :1] - np.arange(6)), 0)
    down = np.maximum(1 - np.abs(warp[..., 1:] - np.arange(4)), 0)
    expected = np.einsum("bijy,bijx,byxc->bijc", down, across, x)
    return Case(single(op, x, warp, custom=b""), expected.astype(dtype))


@case("Convolution2DTransposeBias")
def _transpose_bias(op, dtype):
    x = tensor((2, 4, 5, 6))
    weights, bias = weights_for(x, (3, 3, 2, 6))
    expected = np.zeros((2, 9, 10, 3), dtype) + bias.data
    for y, column in np.ndindex(3, 2):
        expected[:, y : y + 8 : 2, column::2] += x.data @ weights.data[:, y, column].T
    return Case(single(op, x, weights, bias, custom=struct.pack("<3i", 2, 2, 2)), expected)
