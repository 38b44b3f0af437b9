"""Random small float graphs, in which views, maps, reductions and convolutions meet."""

import math

import numpy as np
from hypothesis import strategies as st

from support.data import convolution, tensor, values
from support.models import SAME, Graph, const


def _map(draw, graph, x, shape, known):
    op = draw(st.sampled_from(["TANH", "RELU", "LOGISTIC", "NEG", "ABS"]))
    return graph.op(op, x), shape


def _binary(draw, graph, x, shape, known):
    partners = [t for t, s in known if len(s) <= len(shape) and _fits(s, shape)]
    smaller = [n if draw(st.booleans()) else 1 for n in shape][draw(st.integers(0, len(shape))) :]
    other = draw(st.sampled_from([*partners, const(values(tuple(smaller)))]))
    op = draw(st.sampled_from(["ADD", "SUB", "MUL", "MAXIMUM"]))
    return graph.op(op, *draw(st.permutations([x, other]))), shape


def _fits(small, shape):
    return all(a in (1, b) for a, b in zip(small[::-1], shape[::-1], strict=False))


def _transpose(draw, graph, x, shape, known):
    order = draw(st.permutations(range(len(shape))))
    return graph.op("TRANSPOSE", x, order), tuple(shape[axis] for axis in order)


def _reshape(draw, graph, x, shape, known):
    rest, sizes = math.prod(shape), []
    for _ in range(3):
        sizes.append(draw(st.sampled_from([n for n in range(1, 13) if rest % n == 0])))
        rest //= sizes[-1]
    new = tuple(draw(st.permutations([*sizes, rest])))
    return graph.op("RESHAPE", x, new), new


def _pad(draw, graph, x, shape, known):
    amounts = [[draw(st.sampled_from([0, 0, 1, 4])) for _ in range(2)] for _ in shape]
    amounts[0] = [0, 0]
    fill = const(draw(st.sampled_from([0, 0, 1.5])), np.float32)
    new = tuple(n + sum(pair) for n, pair in zip(shape, amounts, strict=True))
    return graph.op("PADV2", x, amounts, fill), new


def _slice(draw, graph, x, shape, known):
    starts = [draw(st.sampled_from([0, n // 2, min(4, n - 1)])) for n in shape]
    sizes = tuple(n - start for n, start in zip(shape, starts, strict=True))
    return graph.op("SLICE", x, starts, sizes), sizes


def _concatenate(draw, graph, x, shape, known):
    axis = draw(st.integers(0, 3))
    other = draw(st.sampled_from([t for t, s in known if s == shape]))
    new = tuple(n * (2 if a == axis else 1) for a, n in enumerate(shape))
    return graph.op("CONCATENATION", x, other, axis=axis), new


def _mean(draw, graph, x, shape, known):
    axes = draw(st.lists(st.integers(0, 3), min_size=1, unique=True))
    new = tuple(1 if axis in axes else n for axis, n in enumerate(shape))
    return graph.op("MEAN", x, axes, keepDims=True), new


def _convolve(draw, graph, x, shape, known):
    outputs, size = draw(st.sampled_from([shape[3], 3, 8])), draw(st.sampled_from([1, 3]))
    return convolution(graph, x, shape[3], outputs, size), (*shape[:3], outputs)


def _pool(draw, graph, x, shape, known):
    window = {"filterWidth": 2, "filterHeight": 3, "strideW": 1, "strideH": 1, "padding": SAME}
    return graph.op("MAX_POOL_2D", x, **window), shape


_STEPS = [_map, _binary, _binary, _transpose, _reshape, _pad, _slice, _concatenate, _mean]
_STEPS += [_convolve, _pool]


@st.composite
def random_graphs(draw):
    shape = tuple(draw(st.sampled_from([1, 2, 3, 4, 8])) for _ in range(4))
    graph, known = Graph(), [(tensor(shape), shape)]
    for _ in range(draw(st.integers(2, 9))):
        small = [pair for pair in known if math.prod(pair[1]) < 9000]
        x, shape = draw(st.sampled_from(small[-3:]))
        known.append(draw(st.sampled_from(_STEPS))(draw, graph, x, shape, known))
    extra = draw(st.lists(st.sampled_from([t for t, _ in known[1:]]), max_size=2))
    graph.outputs = list(dict.fromkeys([known[-1][0], *extra]))
    return graph
