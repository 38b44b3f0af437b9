"""Builds seeded graphs that match each pass's pattern, and near misses that do not."""

import numpy as np

from kit.data import convolution, weights_for
from kit.loops import recurrent, spliced, updated
from kit.models import VALID, Graph, T, const, result
from support import group_norms

LOWEST = np.finfo(np.float32).min
MASK_VALUES = (LOWEST, -np.inf, -1e4, -1e9)


def noise(rng, *shape):
    return T(rng.uniform(-1, 1, shape).astype(np.float32))


def weights(rng, *shape):
    return const(noise(rng, *shape).data / shape[-1] ** 0.5)


def scalar(number):
    return const(number, np.float32)


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def also_output(graph, tensor):
    """Makes a tensor an output of the graph too, so that it cannot be fused away."""
    graph.outputs = [graph.ops[-1].outputs[0], tensor]
    return graph


def open_keys(rng, tokens, keys):
    """Returns causal, left-padded or windowed masks. The first two together mask whole rows."""
    distance = np.arange(keys - tokens, keys)[:, None] - np.arange(keys)
    padding = np.broadcast_to(
        np.arange(keys) >= keys - tokens + rng.integers(-4, 3), distance.shape
    )
    masks = [
        distance >= 0,
        padding.copy(),
        (distance < 6) & (distance >= 0),
        (distance >= 0) & padding,
    ]
    return [masks[place] for place in rng.permutation(4)[: rng.integers(1, 4)]]


def attention(rng, matches, tokens=None, keys=None):
    """Builds attention with up to three masks, added or selected, before or after the scale."""
    graph, tokens, keys = Graph(), tokens or pick(rng, 1, 5, 9), keys or pick(rng, 9, 70, 300)
    queries, memory = noise(rng, 2, tokens, 8), [noise(rng, 2, keys, 8) for _ in range(2)]
    # Use coarse values, so that a score stays exact when a mask of -1e4 is added.
    for each in (queries, *memory):
        each.data = np.round(each.data * 4) / 4
    scores = graph.op("BATCH_MATMUL", queries, memory[0], adjY=True)
    for is_open in open_keys(rng, tokens, keys):
        value = pick(rng, *MASK_VALUES)
        if rng.random() < 0.3:
            scores = graph.op("SELECT_V2", T(is_open), scores, scalar(value), out=result())
        else:
            scores = graph.op("ADD", scores, T(np.float32(np.where(is_open, 0, value))))
        if rng.random() < 0.3:
            scores = graph.op(
                *pick(rng, ("MUL", scores, scalar(0.5)), ("MAXIMUM", scores, scalar(LOWEST)))
            )
    shares = graph.op("SOFTMAX", scores, beta=pick(rng, 1.0, 0.5))
    graph.op("BATCH_MATMUL", shares, memory[1])
    return graph if matches else also_output(graph, shares)


def rows(rng, matches):
    graph, x = Graph(), noise(rng, 3, pick(rng, 7, 16))
    if matches and rng.random() < 0.5:
        mask = np.where(rng.random(x.shape) < [[0], [0.5], [1]], pick(rng, *MASK_VALUES), 0)
        graph.op("SOFTMAX", graph.op("ADD", x, T(np.float32(mask))), beta=1.0)
        return graph
    squares = graph.op("MEAN", graph.op("MUL", x, x), [1 if matches else 0], keepDims=True)
    graph.op("MUL", x, graph.op("RSQRT", graph.op("ADD", squares, scalar(1e-6))))
    return graph


def groups(rng, matches):
    graph, x = Graph(), noise(rng, 2, 3, 5, 8)
    pick(rng, group_norms.as_in_torch, group_norms.as_in_keras)(graph, x, x.shape, pick(rng, 2, 4))
    mean = next(op for op in graph.ops if op.name == "MEAN").outputs[0]
    inverse = next(op for op in graph.ops if op.name == "RSQRT").outputs[0]
    graph.outputs = [graph.ops[-1].outputs[0], *([] if matches else [mean, inverse])]
    return graph


def padding(rng, matches):
    graph, x = Graph(), noise(rng, 1, 5, 6, 4)
    amounts = [[0, 0], *rng.integers(1, 3, (2, 2)).tolist(), [0, 0]]
    padded = graph.op("PADV2", x, amounts, scalar(0 if matches else -1e4))
    graph.op("CONV_2D", padded, *weights_for(x, (4, 3, 3, 4)), padding=VALID, strideW=1, strideH=2)
    return graph


def epilogue(rng, matches):
    graph, x = Graph(), noise(rng, 1, 5, 8)
    sums = graph.op("BATCH_MATMUL", x, weights(rng, 8, 8))
    graph.op("ADD", sums, const(np.float32(np.where(x.data[0, 0] < 0, pick(rng, *MASK_VALUES), 0))))
    return graph if matches else also_output(graph, sums)


def activations(rng, matches):
    graph = Graph()
    x = convolution(graph, noise(rng, 1, 3, 3, 4), 4, 4, size=1, activation=pick(rng, 0, 1, 3))
    graph.op(pick(rng, "RELU", "RELU6", "RELU_N1_TO_1") if matches else "TANH", x)
    return graph


def elementwise(rng, matches):
    graph = Graph()
    x = graph.op("EXP", graph.op("MAXIMUM", noise(rng, 3, 6), scalar(pick(rng, *MASK_VALUES))))
    graph.op("NEG", graph.op("TRANSPOSE", x, [1, 0]))
    graph.outputs = [op.outputs[0] for op in graph.ops[-1 if matches else 0 :]]
    return graph


def loop(rng, matches):
    write, backwards = pick(rng, spliced, updated), pick(rng, False, True)
    return recurrent(6 if matches else 1, 2, 8, write, backwards, length=6)


def _dense(graph, rng, x, outputs, depth):
    bias = const(noise(rng, outputs).data)
    options = {"fusedActivationFunction": pick(rng, 0, 1, 3)}
    return graph.op("FULLY_CONNECTED", x, weights(rng, outputs, depth), bias, **options)


def like_matmuls(rng, matches):
    """Builds three matmuls, as for Q, K and V, with different biases and activations."""
    graph, x = Graph(), noise(rng, pick(rng, 1, 6), 12)
    sources = [x, x, x] if matches else [x, noise(rng, *x.shape), graph.op("NEG", x)]
    a, b, c = (_dense(graph, rng, each, n, 12) for each, n in zip(sources, (8, 8, 1), strict=True))
    graph.op("MUL", graph.op("MUL", graph.op("LOGISTIC", a), b), c)
    return graph


def like_branches(rng, matches):
    """Builds a split, a convolution and a pool on each part, and their concatenation."""
    graph, width, outputs = Graph(), pick(rng, 1, 3, 4), pick(rng, 1, 1, 5)
    parts = [result() for _ in range(4)]
    graph.op("SPLIT", 3, noise(rng, 1, 5, 6, 4 * width), numSplits=4, out=parts)
    window, ends = {"filterWidth": 2, "filterHeight": 2, "strideW": 1, "strideH": 1}, []
    for number, part in enumerate(parts):
        size = 3 if matches or number else 1
        filters, bias = weights(rng, outputs, size, size, width), weights(rng, outputs)
        x = graph.op("CONV_2D", part, filters, bias, strideW=1, strideH=1)
        filters, bias = weights(rng, 1, 3, 3, outputs), weights(rng, outputs)
        x = graph.op("DEPTHWISE_CONV_2D", x, filters, bias, strideW=1, strideH=1, depthMultiplier=1)
        ends.append(graph.op("MAX_POOL_2D", graph.op("MUL", x, graph.op("LOGISTIC", x)), **window))
    graph.op("CONCATENATION", *ends, axis=3)
    return graph


def branches(rng, matches):
    return pick(rng, like_matmuls, like_branches)(rng, matches)


def unrolled_loop(rng, matches):
    """Builds a gated cell that the converter has unrolled.

    The near miss reads an older state too.
    """
    graph, batch, units, steps = Graph(), pick(rng, 1, 3), pick(rng, 5, 8), pick(rng, 7, 40)
    inputs, gate, mixing = (
        [result() for _ in range(steps)],
        *(weights(rng, units, units) for _ in "ab"),
    )
    graph.op("UNPACK", noise(rng, steps, batch, units), num=steps, axis=0, out=inputs)
    states = [noise(rng, batch, units)] * 2
    for x in inputs[:: pick(rng, 1, -1)]:
        kept = graph.op(
            "LOGISTIC", graph.op("ADD", graph.op("FULLY_CONNECTED", states[-1], gate, None), x)
        )
        gated = graph.op("MUL", kept, states[-1 if matches else -2])
        states.append(
            graph.op("TANH", graph.op("ADD", graph.op("FULLY_CONNECTED", gated, mixing, None), x))
        )
    graph.outputs = [graph.op("PACK", *states[2:], valuesCount=steps, axis=pick(rng, 0, 1)), kept]
    return graph


def recurrence(rng, matches):
    return pick(rng, unrolled_loop, loop)(rng, matches)


def evenly_spaced_pieces(rng, matches):
    graph, x, axis = Graph(), noise(rng, 9, 9, 9), pick(rng, 0, 1, 2)
    starts = pick(rng, (0, 3, 6), (5, 3, 1), (2, 2, 2)) if matches else (0, 3, 7)
    sizes = [2 if each == axis else 7 for each in range(3)]
    pieces = [graph.op("SLICE", x, np.roll([n, 1, 2], axis).tolist(), sizes) for n in starts]
    graph.op("CONCATENATION", *pieces, axis=pick(rng, 0, 1, 2))
    return graph


def duplicates(rng, matches):
    graph, x = Graph(), noise(rng, 3, 6)
    factors = (2, 2 if matches else 3)
    graph.outputs = [graph.op("SIN", graph.op("MUL", x, scalar(n))) for n in factors]
    return graph


def few_queries(rng, matches):
    return attention(
        rng, True, tokens=pick(rng, 1, 2), keys=pick(rng, 515, 1100) if matches else 70
    )


def prologue(rng, matches):
    """Builds a norm or a gated activation before a GEMV."""
    kind, depth = pick(rng, "norm", "gate"), pick(rng, 7, 16, 300)
    graph, given = Graph(), noise(rng, 1, depth)
    squares = graph.op("MUL", given, given)
    squares = graph.op("MEAN", squares, [1], keepDims=True) if kind == "norm" else squares
    x = graph.op("MUL", given, graph.op("RSQRT", graph.op("ADD", squares, scalar(0.1))))
    _dense(graph, rng, x, pick(rng, 3, 70), depth)
    return graph if matches else also_output(graph, x)


def cache_updates(rng, matches):
    """Builds updates of keys by rows and values by columns. The near miss updates one twice."""
    graph, at, count = Graph(), int(rng.integers(12)), pick(rng, 1, 3)
    box = noise(rng, 2, count, 6)
    keys = graph.op("DYNAMIC_UPDATE_SLICE", noise(rng, 2, 13, 6), box, np.int32([0, at, 0]))
    values = noise(rng, 2, 13, 13) if matches else keys
    graph.op("DYNAMIC_UPDATE_SLICE", values, noise(rng, 2, 6, count), np.int32([0, 0, at]))
    graph.outputs = [graph.op("NEG", op.outputs[0]) for op in graph.ops[0 if matches else 1 :]]
    return graph


def separable(rng, matches):
    graph, depth, size = Graph(), pick(rng, 3, 8, 22), pick(rng, 3, 5)
    stride, dilation = pick(rng, (1, 1), (2, 1), (1, 2))
    filters = weights(rng, 1, size, size, depth), weights(rng, depth)
    options = {
        "strideW": stride,
        "strideH": stride,
        "dilationWFactor": dilation,
        "dilationHFactor": dilation,
    }
    x = graph.op(
        "DEPTHWISE_CONV_2D", noise(rng, 2, 91, 93, depth), *filters, depthMultiplier=1, **options
    )
    x = graph.op("LOGISTIC", graph.op("ADD", x, noise(rng, 2, 1, -(-93 // stride), depth)))
    convolution(graph, x, depth, pick(rng, 3, 10, 16), size=1 if matches else 3, activation=1)
    return graph


def _curve(graph, rng, feature, outputs):
    """Builds a piecewise linear function of one number, as TensorFlow Lattice writes it."""
    shifted = graph.op("SUB", feature, const(noise(rng, 5).data))
    ramps = graph.op("RELU", graph.op("MINIMUM", shifted, scalar(1)))
    terms = graph.op("CONCATENATION", const([[1]], np.float32), ramps, axis=1)
    return graph.op("FULLY_CONNECTED", terms, weights(rng, outputs, 6), weights(rng, outputs))


def many_small_branches(rng, matches):
    """Builds a curve for each feature, and sums of random pairs. The near miss has too few."""
    graph, count = Graph(), pick(rng, 8, 13) if matches else 3
    if rng.random() < 0.5:
        features = [noise(rng, 1, 1) for _ in range(count)]
    else:
        features = [result() for _ in range(count)]
        graph.op("SPLIT", 1, noise(rng, 1, count), numSplits=count, out=features)
    outputs = pick(rng, 1, 3)
    curves = [_curve(graph, rng, features[n], outputs) for n in rng.permutation(count)]
    pairs = [graph.op("MUL", curves[a], curves[b]) for a, b in rng.integers(count, size=(count, 2))]
    sums = [graph.op("SUM", pair, [1], keepDims=True) for pair in pairs]
    graph.op("CONCATENATION", *sums, axis=1)
    return also_output(graph, curves[1])


def wide_elementwise_region(rng, matches):
    """Builds many values that are each used twice. In the near miss, all are outputs too."""
    graph, x = Graph(), noise(rng, 3, pick(rng, 5, 8))
    waves = [graph.op("TANH", graph.op("ADD", x, scalar(n / 4))) for n in range(9)]
    first, second = waves[0], waves[0]
    for wave in waves[1:]:
        first = graph.op("MAXIMUM", graph.op("NEG", first), wave)
    for wave in waves[1:]:
        second = graph.op("MINIMUM", graph.op("NEG", second), wave)
    total = graph.op("SUB", first, second)
    graph.outputs = [total] if matches else [op.outputs[0] for op in graph.ops]
    return graph
