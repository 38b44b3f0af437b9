"""For each pass, seeded graphs that match its pattern, and graphs that just miss it."""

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
    """What is an output too cannot be fused away."""
    graph.outputs = [graph.ops[-1].outputs[0], tensor]
    return graph


def open_keys(rng, tokens, keys):
    """Causal, left-padded or windowed. The first two together leave some rows fully masked."""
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


def attention(rng, matches):
    """With up to three masks, added or selected, before or after a scale."""
    graph, tokens, keys = Graph(), pick(rng, 1, 5, 9), pick(rng, 9, 70, 300)
    queries, memory = noise(rng, 2, tokens, 8), [noise(rng, 2, keys, 8) for _ in range(2)]
    # Coarse, so that a score keeps its digits beside a mask of -1e4.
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
    graph, x = Graph(), noise(rng, 5, 8)
    sums = graph.op("BATCH_MATMUL", x, weights(rng, 8, 8))
    graph.op("ADD", sums, const(np.float32(np.where(x.data[0] < 0, pick(rng, *MASK_VALUES), 0))))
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
