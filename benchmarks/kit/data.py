"""Makes seeded test data and small networks."""

import math
import zlib

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from kit.models import NONE, SAME, Graph, T, const, result

QUANTIZED = {"int8": (0.05, -7), "uint8": (0.05, 121), "int16": (2e-4, 0)}


def values(shape, dtype="float32", low=None, high=None, seed=0):
    """Returns seeded random values.

    By default floats are in [-2, 2), and integers fill their type.
    """
    rng = np.random.default_rng([seed, zlib.crc32(repr(shape).encode())])
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < 0.5)
    if dtype.kind == "c":
        return np.asarray(values(shape, seed=seed) + 1j * values(shape, seed=seed + 1), dtype)
    if dtype.kind == "f":
        return np.asarray(rng.uniform(-2 if low is None else low, high or 2, shape), dtype)
    limits = np.iinfo(dtype)
    low, high = limits.min if low is None else low, limits.max if high is None else high
    return np.asarray(rng.integers(low, high, shape, dtype, endpoint=True))


def tensor(shape, dtype="float32", low=None, high=None, seed=0, **keywords):
    """Returns a random input tensor. A quantized type gets a typical scale and zero point."""
    scale, zero = QUANTIZED.get(str(dtype), (None, 0))
    return T(values(shape, dtype, low, high, seed), **{"scale": scale, "zero": zero, **keywords})


def weights_for(x, shape, axis=0, per_channel=True, constant=True, seed=1):
    """Returns random weights and a bias whose types and scales suit the input `x`."""
    count = shape[axis]
    if x.dtype == np.float32:
        spread = (np.prod(shape) / count) ** -0.5
        weights = values(shape, low=-spread, high=spread, seed=seed)
        return T(weights, constant=constant), T(values((count,), seed=seed), constant=constant)
    if x.dtype == np.uint8:
        weights = T(values(shape, "uint8", seed=seed), np.float32(0.002), 130, constant)
    else:
        scales = values((count if per_channel else 1,), low=0.001, high=0.003, seed=seed)
        weights = T(values(shape, "int8", -127, seed=seed), scales, 0, constant, axis=axis)
    bias = values((count,), "int64" if x.dtype == np.int16 else "int32", -3000, 3000, seed)
    return weights, T(bias, weights.scale * np.float32(x.scale), 0, constant)


def wider(x, factor=1.37):
    """Returns an output tensor with the type of `x`, but another scale and zero point."""
    if x.scale is None:
        return x.like()
    shift = 5 if x.zero + 5 <= np.iinfo(x.dtype).max else -5
    return result(x.dtype, x.scale * factor, 0 if x.dtype == np.int16 else x.zero + shift)


def convolution(graph, x, depth, outputs, size=3, stride=1, activation=NONE, seed=1):
    return graph.op(
        "CONV_2D",
        x,
        *weights_for(x, (outputs, size, size, depth), seed=seed),
        out=wider(x),
        padding=SAME,
        strideW=stride,
        strideH=stride,
        fusedActivationFunction=activation,
    )


def small_network(shape=(1, 12, 10, 3), dtype="float32"):
    """Builds a convolution, a residual block, a mean and a softmax, for images of any size."""
    graph = Graph()
    x = tensor(shape, dtype, signature=(-1, -1, -1, shape[3]))
    first = convolution(graph, x, shape[3], 8, activation=1)
    options = {"padding": SAME, "strideW": 1, "strideH": 1, "depthMultiplier": 1}
    filters = weights_for(first, (1, 3, 3, 8), axis=3)
    second = graph.op("DEPTHWISE_CONV_2D", first, *filters, **options)
    added = graph.op("ADD", convolution(graph, second, 8, 8, size=1), first)
    mean = graph.op("MEAN", added, [1, 2])
    logits = graph.op("FULLY_CONNECTED", mean, *weights_for(mean, (5, 8)))
    shares = result(dtype, 1 / 256, np.iinfo(dtype).min) if x.scale else result()
    graph.op("SOFTMAX", logits, out=shares, beta=1.0)
    return graph


def with_cpu_node(shape=(1, 6, 6, 4)):
    """Builds a graph whose middle node, SEGMENT_SUM, has no GPU kernel."""
    graph = Graph()
    x = convolution(graph, tensor(shape, signature=(1, -1, -1, 4)), 4, 4)
    x = graph.op("SEGMENT_SUM", x, [0])
    graph.op("TANH", x)
    return graph


def gelu(x):
    return x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2


def sparse(dense, block, edit_levels=None):
    """Returns a matrix as a constant in TFLite's sparse format, in blocks of 1 by `block`."""
    blocks = dense.reshape(len(dense), -1, block)
    present = blocks.any(axis=2)

    def vector(numbers):
        return schema.Int32VectorT(np.asarray(numbers, np.int32))

    levels = [
        schema.DimensionMetadataT(denseSize=len(dense)),
        schema.DimensionMetadataT(
            format=schema.DimensionType.SPARSE_CSR,
            arraySegmentsType=schema.SparseIndexVector.Int32Vector,
            arraySegments=vector([0, *present.sum(axis=1).cumsum()]),
            arrayIndicesType=schema.SparseIndexVector.Int32Vector,
            arrayIndices=vector(present.nonzero()[1]),
        ),
        schema.DimensionMetadataT(denseSize=block),
    ]
    if edit_levels:
        edit_levels(levels)

    def edit(made):
        made.sparsity = schema.SparsityParametersT([0, 1, 2], [1], levels)

    return const(blocks[present], shape=dense.shape, edit=edit)


def wide_network(padding=SAME):
    """Builds a 3×3 convolution of many channels, which follows a much larger tensor."""
    graph = Graph()
    x = convolution(graph, tensor((2, 39, 33, 3)), 3, 130, size=1)
    x = graph.op("MAX_POOL_2D", x, filterWidth=3, filterHeight=3, strideW=3, strideH=3)
    filters = weights_for(x, (129, 3, 3, 130))
    graph.op("TANH", graph.op("CONV_2D", x, *filters, padding=padding, strideW=1, strideH=1))
    return graph
