"""Random steps that compute. Each adds nodes that read `x`, and returns their result."""

import math

import numpy as np

from kit.data import weights_for
from kit.models import NONE, RELU, RELU6, SAME, VALID, T, const, result
from support.graphs import moves
from support.graphs.draft import CHANNELS, resized


def activate(draft, x):
    names = ["RELU", "RELU6"] if x.scale else ["RELU", "TANH", "LOGISTIC", "NEG", "ABS"]
    return draft.node(draft.choice(names), x.shape, x)


def _fits(small, shape):
    pairs = zip(small[::-1], shape[::-1], strict=False)
    return len(small) <= len(shape) and all(a in (1, b) for a, b in pairs)


def combine(draft, x):
    smaller = [draft.choice([1, n]) for n in x.shape][draft.randrange(len(x.shape) + 1) :]
    known = [t for t in draft.known if _fits(t.shape, x.shape)]
    other = draft.choice(known) if draft.chance(0.7) else draft.constant(smaller, x)
    name = draft.choice(["ADD", "SUB", "MUL"] + ([] if x.scale else ["MAXIMUM"]))
    return draft.binary(name, *draft.sample([x, other], 2))


def pool(draft, x, name="MAX_POOL_2D"):
    x = draft.with_rank(x, 4)
    window = {"filterWidth": 2, "filterHeight": 3, "strideW": 1, "strideH": 1, "padding": SAME}
    return draft.node(name, x.shape, x, **window)


def average(draft, x):
    return pool(draft, x, "AVERAGE_POOL_2D")


def reduce(draft, x):
    axes = draft.sample(range(len(x.shape)), draft.randint(1, min(2, len(x.shape))))
    shape = [1 if axis in axes else n for axis, n in enumerate(x.shape)]
    name = "REDUCE_MAX" if x.scale else draft.choice(["MEAN", "REDUCE_MAX"])
    return draft.node(name, shape, x, axes, keepDims=True)


def _folded(draft, shape, spread, changes):
    """Returns constant float weights, made by a DEQUANTIZE and `changes` further nodes."""
    shape, axis = tuple(shape), draft.randrange(len(shape))
    out, graph = result(shape=shape), draft.graph

    def source(other):
        return _folded(draft, other, spread, changes - 1)

    if not changes and draft.chance(0.3):
        return graph.op("DEQUANTIZE", const(draft.data(shape, "float16", -spread, spread)), out=out)
    if not changes:
        scales = draft.data([draft.choice([1, shape[axis]])], "float32", spread / 254, spread / 127)
        zero = draft.choice([0, 0, 0, 9])
        stored = T(draft.data(shape, "int8", -127), scales, zero, constant=True, axis=axis)
        return graph.op("DEQUANTIZE", stored, out=out, version=5)
    change, zeros = draft.randrange(6), [0] * len(shape)
    if change == 0:
        order = draft.sample(range(len(shape)), len(shape))
        before = [shape[order.index(a)] for a in range(len(shape))]
        return graph.op("TRANSPOSE", source(before), order, out=out)
    if change == 1:
        whole, starts = resized(shape, axis, 2 * shape[axis]), resized(zeros, axis, shape[axis])
        return graph.op("SLICE", source(whole), list(starts), list(shape), out=out)
    if change == 2:
        before = draft.choice([shape[::-1], (shape[0], math.prod(shape[1:]))])
        return graph.op("RESHAPE", source(before), list(shape), out=out)
    if change == 3 and shape[axis] > 1:
        amounts = [[int(a == axis), 0] for a in range(len(shape))]
        return graph.op("PAD", source(resized(shape, axis, shape[axis] - 1)), amounts, out=out)
    if change == 4 and shape[axis] > 1:
        pieces = (source(resized(shape, axis, n)) for n in (1, shape[axis] - 1))
        return graph.op("CONCATENATION", *pieces, axis=axis, out=out)
    factors = const(draft.data([draft.choice([1, n]) for n in shape], "float32", 0.5, 1.5))
    return graph.op("MUL", *draft.sample([source(shape), factors], 2), out=out)


def _weights(draft, x, shape, axis=0):
    weights, bias = weights_for(x, shape, axis, len(shape) == 4, seed=draft.randrange(1000))
    if x.scale is None and draft.chance(0.5):
        weights = _folded(
            draft, shape, (math.prod(shape) / shape[axis]) ** -0.5, draft.randrange(4)
        )
    return weights, bias


def _activation(draft):
    return {"fusedActivationFunction": draft.choice([NONE, NONE, RELU, RELU6])}


def convolve(draft, x, outputs=None):
    """Adds a convolution. If `outputs` is given, the image keeps its size."""
    x, size = draft.with_rank(x, 4), draft.choice([1, 1, 3])
    step, padding = 1 if outputs else draft.choice([1, 1, 2]), SAME
    batch, *space, depth = x.shape
    if size == 3 and draft.chance(0.4):
        amounts, padding = [[0, 0], [1, 1], [2, 0], [0, 0]], VALID
        x = draft.node("PAD", (batch, *(n + 2 for n in space), depth), x, amounts)
    options = {"padding": padding, "strideW": step, "strideH": step, **_activation(draft)}
    if outputs in (None, depth) and draft.chance(0.3):
        name, outputs = "DEPTHWISE_CONV_2D", depth
        weights, options["depthMultiplier"] = _weights(draft, x, (1, size, size, depth), 3), 1
    else:
        name, outputs = "CONV_2D", outputs or draft.choice([depth, *CHANNELS])
        weights = _weights(draft, x, (outputs, size, size, depth))
    return draft.node(
        name, (batch, *(-(-n // step) for n in space), outputs), x, *weights, **options
    )


def dense(draft, x, outputs=None, weights=None):
    outputs = outputs or draft.choice(CHANNELS)
    weights = weights or _weights(draft, x, (outputs, x.shape[-1]))
    shape, options = resized(x.shape, -1, outputs), _activation(draft)
    return draft.node("FULLY_CONNECTED", shape, x, *weights, keepNumDims=True, **options)


def branch(draft, x):
    """Adds parallel layers on a tensor or on its parts, and joins their results."""
    x, layer = draft.with_rank(x, 4), draft.choice([convolve, dense])
    axis = draft.axis_of(x)
    sources = moves.parts_of(draft, x, axis) if draft.chance(0.5) else [x] * draft.choice([2, 3])
    pieces = [
        source
        if draft.chance(0.2)
        else layer(draft, source, draft.choice(CHANNELS) if axis == 3 else x.shape[3])
        for source in sources
    ]
    if axis == 3 and draft.chance(0.2):  # as a detector joins its heads
        pieces, axis = [draft.reshape(t, (1, math.prod(t.shape))) for t in pieces], 1
    return draft.concatenate(pieces, axis)


def unroll(draft, x):
    """Adds one layer for each step of a sequence, as in an unrolled loop."""
    x, outputs = draft.with_rank(x, 3), draft.choice(CHANNELS)
    x = draft.cut(x, 0, 0, 4) if x.shape[0] > 4 else x
    weights = _weights(draft, x, (outputs, x.shape[-1]))
    turns = [draft.reshape(draft.cut(x, 0, turn, 1), x.shape[1:]) for turn in range(x.shape[0])]
    made = [dense(draft, turn, outputs, weights) for turn in turns]
    return draft.node("PACK", (len(made), *made[0].shape), *made, axis=0, valuesCount=len(made))


def softmax(draft, x):
    name = draft.choice(["SOFTMAX", "SOFTMAX", "LOG_SOFTMAX"])
    return draft.node(name, x.shape, x, **({"beta": 0.7} if name == "SOFTMAX" else {}))


def normalize(draft, x):
    """Adds a layer, group or RMS norm, made of primitive ops."""
    rank = len(x.shape)
    axes = [rank - 1] if draft.chance(0.6) else draft.sample(range(rank), draft.randint(1, rank))
    kept = [1 if axis in axes else n for axis, n in enumerate(x.shape)]
    flat = [n for axis, n in enumerate(x.shape) if axis not in axes] if draft.chance(0.3) else []

    def mean(numbers):
        made = draft.node("MEAN", flat or kept, numbers, axes, keepDims=not flat)
        return draft.reshape(made, kept)

    centred = draft.binary("SUB", x, mean(x)) if draft.chance(0.6) else x
    variance = mean(draft.binary("MUL", centred, centred))
    inverse = draft.node("RSQRT", kept, draft.binary("ADD", variance, draft.scalar(0.1)))
    return draft.binary(
        "MUL", draft.binary("MUL", centred, inverse), draft.constant(x.shape[-1:], x)
    )


def _product(draft, a, b, is_transposed):
    shape = (*a.shape[:-1], b.shape[-2 if is_transposed else -1])
    return draft.node("BATCH_MATMUL", shape, a, b, adjY=is_transposed)


def _heads(draft, x, heads, depth, count=3):
    """Adds `count` projections [batch, heads, tokens, depth], separate or sliced from one."""
    width = heads * depth
    if draft.chance(0.5):
        whole = dense(draft, x, count * width)
        made = [draft.cut(whole, 2, number * width, width) for number in range(count)]
    else:
        made = [dense(draft, x, width) for _ in range(count)]
    return [
        draft.transpose(draft.reshape(t, (*x.shape[:2], heads, depth)), [0, 2, 1, 3]) for t in made
    ]


def _memory(draft, x, kind):
    """Returns keys or values: unchanged, appended to earlier ones, or shared by all heads."""
    if kind == "joined":
        return draft.concatenate([draft.input(resized(x.shape, 2, 3)), x], 2)
    if kind == "updated":
        return moves.update(draft, draft.input(resized(x.shape, 2, x.shape[2] + 3)), x)
    if kind == "scaled":
        return draft.binary("MUL", x, draft.scalar(-0.5))
    return draft.cut(x, 1, x.shape[1] - 1, 1) if kind == "shared" else x


def attend(draft, x):
    x = draft.with_rank(x, 3)
    x = draft.cut(x, 1, 0, 9) if x.shape[1] > 9 else x
    x = draft.cut(x, 0, 0, 2) if x.shape[0] > 2 else x
    heads, depth = draft.choice([1, 2, 3]), draft.choice([4, 4, 8, 6])
    queries, *memories = _heads(draft, x, heads, depth)
    kind = draft.choice(["plain", "joined", "updated", "scaled", "shared"])
    keys, values = (_memory(draft, memory, kind) for memory in memories)

    def times(a, memory, is_transposed):
        if draft.chance(0.4):
            return _product(draft, a, draft.transpose(memory, [0, 1, 3, 2]), not is_transposed)
        return _product(draft, a, memory, is_transposed)

    scores = draft.binary("MUL", times(queries, keys, True), draft.scalar(depth**-0.5))
    if draft.chance(0.6):
        is_open = draft.data(scores.shape[draft.choice([0, 2, 3]) :], "bool")
        is_open[..., 0] = True
        mask = np.where(is_open, 0, draft.choice([-1e9, -np.inf, -3])).astype(np.float32)
        scores = draft.graph.op("ADD", scores, const(mask), out=scores.like(shape=scores.shape))
    weights = draft.node("SOFTMAX", scores.shape, scores, beta=draft.choice([1.0, 0.5]))
    mixed = draft.transpose(times(weights, values, False), [0, 2, 1, 3])
    return draft.reshape(mixed, (*x.shape[:2], heads * depth))
