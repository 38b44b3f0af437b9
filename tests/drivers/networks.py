"""Builds a few layers of each kind of real model, at real sizes, since sizes choose the kernels."""

import itertools

import numpy as np

from kit.data import convolution, tensor, values, weights_for, wider
from kit.models import NONE, RELU, RELU6, SAME, VALID, Graph, T, const, result
from support import patterns
from support.group_norms import as_in_torch
from support.weights import stored_weights


def _depthwise(graph, x, depth, size=3, stride=1, dilation=1, activation=RELU6):
    return graph.op(
        "DEPTHWISE_CONV_2D",
        x,
        *weights_for(x, (1, size, size, depth), axis=3),
        out=wider(x),
        padding=SAME,
        strideW=stride,
        strideH=stride,
        dilationWFactor=dilation,
        dilationHFactor=dilation,
        depthMultiplier=1,
        fusedActivationFunction=activation,
    )


def _pool(graph, op, x, size, padding=VALID):
    window = {"filterWidth": size, "filterHeight": size, "strideW": size, "strideH": size}
    return graph.op(op, x, padding=padding, **window)


def _inverted_residual(graph, x, depth, dilation=1):
    wide = convolution(graph, x, depth, 6 * depth, size=1, activation=RELU6)
    wide = _depthwise(graph, wide, 6 * depth, dilation=dilation)
    return graph.op("ADD", convolution(graph, wide, 6 * depth, depth, size=1), x, out=wider(x))


def mobilenet(dtype):
    """Builds MobileNet's first layers, with many pixels, and its last, with many channels."""
    graph = Graph()
    x = convolution(graph, tensor((1, 224, 224, 3), dtype), 3, 32, stride=2, activation=RELU6)
    x = convolution(graph, _depthwise(graph, x, 32, stride=2), 32, 24, size=1)
    early = _inverted_residual(graph, x, 24)
    x = _inverted_residual(graph, tensor((1, 7, 7, 160), dtype), 160)
    x = graph.op("MEAN", convolution(graph, x, 160, 1280, size=1, activation=RELU6), [1, 2])
    x = graph.op("FULLY_CONNECTED", x, *weights_for(x, (1001, 1280), per_channel=False))
    shares = result(dtype, 1 / 256, np.iinfo(dtype).min) if x.scale else result()
    graph.outputs = [early, graph.op("SOFTMAX", x, out=shares, beta=1.0)]
    return graph


def separable_blocks():
    """Builds a separable block of each width that some family fuses into one kernel."""
    graph = Graph(outputs=[])
    for channels, size in ((16, 5), (24, 3), (24, 5), (32, 3), (32, 5)):
        x = tensor((1, 96, 96, channels))
        y = convolution(graph, _depthwise(graph, x, channels, size=size), channels, channels, 1)
        graph.outputs.append(graph.op("ADD", x, y, fusedActivationFunction=RELU6))
    return graph


def long_integer_sums():
    """Builds layers too large for split-K, with more products than a float sums exactly."""
    graph = Graph(outputs=[])
    for dtype, zero in (("int8", -128), ("uint8", 0)):
        for side, depth, filters, size in ((7, 960, 320, 1), (19, 512, 512, 1), (32, 64, 16, 3)):
            x = tensor((1, side, side, depth), dtype, zero=zero)
            x = convolution(graph, x, depth, filters, size=size)
            graph.outputs.append(convolution(graph, x, filters, 16, size=1))
    return graph


def face_detector():
    """Builds BlazeFace's 5×5 stem, a block with a pooled and padded shortcut, and joined heads."""
    graph = Graph()
    x = convolution(graph, tensor((1, 128, 128, 3)), 3, 24, size=5, stride=2, activation=RELU)
    branch = _depthwise(graph, x, 24, stride=2, activation=NONE)
    branch = convolution(graph, branch, 24, 42, size=1)
    shortcut = graph.op("PAD", _pool(graph, "MAX_POOL_2D", x, 2), [[0, 0]] * 3 + [[0, 18]])
    x = graph.op("RELU", graph.op("ADD", branch, shortcut))
    heads = [
        graph.op("RESHAPE", convolution(graph, features, depth, anchors, size=1), [1, -1, 1])
        for features, depth, anchors in ((x, 42, 2), (tensor((1, 8, 8, 96)), 96, 6))
    ]
    graph.op("CONCATENATION", *heads, axis=1)
    return graph


def deeplab():
    """Builds DeepLab's dilated block, the pooled branch of its pyramid, and its final resize."""
    graph = Graph()
    x = _inverted_residual(graph, tensor((1, 33, 33, 80)), 80, dilation=4)
    pooled = convolution(graph, _pool(graph, "AVERAGE_POOL_2D", x, 33), 80, 256, size=1)
    pooled = graph.op("RESIZE_BILINEAR", pooled, [33, 33], alignCorners=True)
    x = graph.op("CONCATENATION", pooled, convolution(graph, x, 80, 256, size=1), axis=3)
    x = convolution(graph, x, 512, 21, size=1)
    graph.op("RESIZE_BILINEAR", x, [257, 257], alignCorners=True)
    return graph


def resnet_block():
    """Builds one of ResNet's middle blocks, and a 3×3 convolution of its last stage."""
    graph, x = Graph(), tensor((1, 28, 28, 128))
    branch = convolution(graph, convolution(graph, x, 128, 128, activation=RELU), 128, 128, seed=2)
    x = graph.op("ADD", branch, x, fusedActivationFunction=RELU)
    middle = convolution(graph, x, 128, 256, stride=2, activation=RELU)
    graph.outputs = [middle, convolution(graph, tensor((1, 7, 7, 512)), 512, 512, activation=RELU)]
    return graph


def _layer_norm(graph, x, depth):
    centred = graph.op("SUB", x, graph.op("MEAN", x, [-1], keepDims=True))
    variance = graph.op("MEAN", graph.op("MUL", centred, centred), [-1], keepDims=True)
    scale = graph.op("RSQRT", graph.op("ADD", variance, const(1e-5, np.float32)))
    scaled = graph.op("MUL", graph.op("MUL", centred, scale), const(values((depth,))))
    return graph.op("ADD", scaled, const(values((depth,), seed=1)))


def attention(tokens=128, heads=6, depth=384):
    graph, source = Graph(), tensor((1, tokens, depth))

    def dense(x, seed):
        weights = weights_for(x, (depth, depth), seed=seed)
        return graph.op("FULLY_CONNECTED", x, *weights, keepNumDims=True, version=5)

    def split(x):
        return graph.op("TRANSPOSE", graph.op("RESHAPE", x, [1, tokens, heads, -1]), [0, 2, 1, 3])

    normalized = _layer_norm(graph, source, depth)
    queries, keys, contents = (split(dense(normalized, seed)) for seed in range(3))
    scores = graph.op("BATCH_MATMUL", queries, keys, adjY=True)
    scores = graph.op("MUL", scores, const((depth / heads) ** -0.5, np.float32))
    scores = graph.op("ADD", scores, tensor((1, 1, 1, tokens)))
    x = graph.op("BATCH_MATMUL", graph.op("SOFTMAX", scores, beta=1.0), contents)
    x = graph.op("RESHAPE", graph.op("TRANSPOSE", x, [0, 2, 1, 3]), [1, tokens, depth])
    graph.op("GELU", graph.op("ADD", dense(x, 3), source))
    return graph


def decoder_attention(heads=3, depth=64, context=256):
    """Builds attention for one token and for many, over a cache that they first write to."""
    graph = Graph(outputs=[])
    for tokens in (1, 128):
        rows, starts = tensor((1, heads, tokens, depth)), T(np.zeros(4, np.int32))
        cache = graph.op("DYNAMIC_UPDATE_SLICE", tensor((1, heads, context, depth)), rows, starts)
        scores = graph.op("BATCH_MATMUL", tensor((1, heads, tokens, depth)), cache, adjY=True)
        scores = graph.op("ADD", scores, tensor((1, 1, tokens, context)))
        shares = graph.op("SOFTMAX", scores, beta=1.0)
        graph.outputs.append(graph.op("BATCH_MATMUL", shares, tensor((1, heads, context, depth))))
    return graph


def decoder_layer(depth=576, heads=9, context=1280):
    """Builds a layer for one token, with each GEMV prologue, both updates and flash decoding."""
    graph, x, starts = Graph(), tensor((1, depth)), T(np.zeros(3, np.int32))

    def dense(x, seed, outputs=depth, inputs=depth):
        return graph.op("FULLY_CONNECTED", x, *weights_for(x, (outputs, inputs), seed=seed))

    normalized = _layer_norm(graph, x, depth)
    q, k, v = (graph.op("RESHAPE", dense(normalized, n), [heads, 1, -1]) for n in range(3))
    shape = (heads, context, depth // heads)
    k, v = (graph.op("DYNAMIC_UPDATE_SLICE", tensor(shape), row, starts) for row in (k, v))
    scores = graph.op("ADD", graph.op("BATCH_MATMUL", q, k, adjY=True), tensor((context,)))
    x = graph.op("BATCH_MATMUL", graph.op("SOFTMAX", scores, beta=1.0), v)
    x = _layer_norm(graph, dense(graph.op("RESHAPE", x, [1, depth]), 3), depth)
    gate, up = (dense(x, seed, 1536) for seed in (4, 5))
    dense(graph.op("MUL", graph.op("GELU", gate), up), 6, inputs=1536)
    return graph


def quantized_dense(weights_format):
    """Builds dense layers with quantized weights and float inputs, for one token and for many."""
    graph = Graph(outputs=[])
    weights, _ = stored_weights(graph, weights_format, (1536, 576))
    for tokens in (1, 128):
        x = graph.op("ABS", tensor((tokens, 576)))
        graph.outputs.append(
            graph.op("SOFTMAX", graph.op("FULLY_CONNECTED", x, weights, None), beta=1.0)
        )
    return graph


def wide_depthwise():
    """Builds the 5×5 filters of EfficientNet and of MediaPipe's hand models."""
    graph = Graph()
    x = _depthwise(graph, tensor((1, 56, 56, 96)), 96, size=5, stride=2)
    _depthwise(graph, x, 96, size=5)
    return graph


def group_norm():
    """Builds a diffusion model's group norm, whose groups straddle texels."""
    graph, shape = Graph(), (1, 32, 32, 320)
    x = as_in_torch(graph, tensor(shape), shape, 32)
    graph.op("MUL", x, graph.op("LOGISTIC", x))
    return graph


def grid_sample(channels=6, height=12, width=16):
    """Builds PyTorch's bilinear grid_sample with zero padding, whose corners share many values."""
    graph, shape = Graph(), (1, channels, height, width)
    image = graph.op("RESHAPE", tensor(shape), [-1])
    grid = tensor((1, 1, height, width, 2), low=-1.2, high=1.2)

    def neighbours(axis, size):
        """Yields the index, the weight and the bounds test of the pixels on both sides."""
        x = graph.op("SLICE", grid, [0, 0, 0, 0, axis], [1, 1, height, width, 1])
        x = graph.op("BROADCAST_TO", graph.op("RESHAPE", x, [1, 1, height, width]), list(shape))
        x = graph.op("MUL", x, patterns.scalar(size / 2))
        x = graph.op("ADD", x, patterns.scalar((size - 1) / 2))
        low = graph.op("FLOOR", x)
        high = graph.op("ADD", low, patterns.scalar(1))
        for at, weight in ((low, graph.op("SUB", high, x)), (high, graph.op("SUB", x, low))):
            bounds = ("GREATER_EQUAL", 0), ("LESS", size)
            tests = (graph.op(op, at, patterns.scalar(n), out=result("bool")) for op, n in bounds)
            yield graph.op("CAST", at, out=result("int32")), weight, graph.op("LOGICAL_AND", *tests)

    planes = const(np.arange(channels, dtype=np.int32).reshape(-1, 1, 1) * height * width)
    total = None
    for row, column in itertools.product(neighbours(1, height), neighbours(0, width)):
        inside = graph.op("LOGICAL_AND", row[2], column[2])
        y, x = (graph.op("SELECT_V2", inside, n[0], 0, out=result("int32")) for n in (row, column))
        index = graph.op("ADD", graph.op("ADD", graph.op("MUL", y, width), x), planes)
        weight = graph.op("MUL", row[1], column[1])
        weight = graph.op("SELECT_V2", inside, weight, patterns.scalar(0), out=result())
        corner = graph.op("MUL", graph.op("GATHER", image, index), weight)
        total = graph.op("ADD", total, corner) if total else corner
    return graph


NETWORKS = {
    "mobilenet": lambda: mobilenet("float32"),
    "mobilenet_int8": lambda: mobilenet("int8"),
    "mobilenet_uint8": lambda: mobilenet("uint8"),
    "long_integer_sums": long_integer_sums,
    "face_detector": face_detector,
    "deeplab": deeplab,
    "separable_blocks": separable_blocks,
    "resnet_block": resnet_block,
    "attention": attention,
    "decoder_attention": decoder_attention,
    "decoder_layer": decoder_layer,
    "recurrence": lambda: patterns.unrolled_loop(np.random.default_rng(0), True),
    "wide_depthwise": wide_depthwise,
    "group_norm": group_norm,
    "grid_sample": grid_sample,
    "dense_int8": lambda: quantized_dense("int8"),
    "dense_int4": lambda: quantized_dense("int4 in blocks"),
    "dense_int2": lambda: quantized_dense("int2"),
}
