"""Test cases for ops that rearrange, select or store values."""

import numpy as np

from kit.data import tensor
from kit.models import Graph, T, const, result, single
from support.cases.registry import SHAPE, Case, case


def moved(ops, numpy, *extra, shape=SHAPE, outputs=None, **options):
    """Registers a case for ops that only rearrange their first input, as `numpy` does."""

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


@case("REVERSE_SEQUENCE")
def _reverse_sequence(op, dtype):
    return Case(single(op, tensor(SHAPE, dtype), np.int32([5, -1, 3]), seqDim=2, batchDim=1))


@case("MATRIX_DIAG MATRIX_SET_DIAG")
def _diagonal(op, dtype):
    matrices = [tensor(SHAPE, dtype)] * (op == "MATRIX_SET_DIAG")
    return Case(single(op, *matrices, tensor(SHAPE[:3], dtype)))


@case("DILATE")
def _dilate(op, dtype):
    x, fill = tensor(SHAPE, dtype), tensor((), dtype)
    return Case(single(op, x, [1, 3, 1, 2], fill), resolver="BUILTIN_WITHOUT_DEFAULT_DELEGATES")
