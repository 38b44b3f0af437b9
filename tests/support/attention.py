"""Builds attention graphs as converters write them."""

import numpy as np

from kit.data import tensor, weights_for
from kit.models import Graph, T, const, result

SWAP = [0, 2, 1, 3]


def scalar(number):
    return const(number, np.float32)


def causal(tokens, keys, closed=-np.inf, window=None):
    distance = np.arange(keys // 2, keys // 2 + tokens)[:, None] - np.arange(keys)
    return np.where((distance >= 0) & (distance < (window or keys)), 0, closed).astype(np.float32)


def attention(tokens=5, keys=70, depth=8, groups=1, mask=None, cap=None, is_transposed=False):
    """Builds attention with two KV heads, each of which serves `groups` query heads."""
    graph, heads = Graph(), 2 * groups

    def by_head(seed):
        shape, order = (
            ((2, 2, depth, keys), [0, 1, 3, 2]) if is_transposed else ((2, keys, 2, depth), SWAP)
        )
        x = graph.op(
            "RESHAPE",
            graph.op("TRANSPOSE", tensor(shape, seed=seed), order),
            [2, 2, 1, keys, depth],
        )
        x = graph.op("BROADCAST_TO", x, [2, 2, groups, keys, depth])
        return graph.op("RESHAPE", x, [2, heads, keys, depth])

    q = graph.op("TRANSPOSE", graph.op("MUL", tensor((2, tokens, heads, depth)), scalar(0.6)), SWAP)
    scores = graph.op("BATCH_MATMUL", q, graph.op("MUL", by_head(1), scalar(0.6)), adjY=True)
    if cap:
        scores = graph.op(
            "MUL", graph.op("TANH", graph.op("DIV", scores, scalar(cap))), scalar(cap)
        )
    if mask is not None and mask.dtype == bool:
        scores = graph.op("SELECT_V2", T(mask), scores, scalar(-2e38), out=result())
    elif mask is not None:
        scores = graph.op("ADD", scores, T(mask))
    mixed = graph.op("BATCH_MATMUL", graph.op("SOFTMAX", scores, beta=1.0), by_head(2))
    graph.op("TRANSPOSE", mixed, SWAP)
    return graph


def projected_attention():
    """Builds one token's attention over a long context, and the GEMV that projects its result."""
    graph = attention(tokens=1, keys=601, groups=3, mask=causal(1, 601))
    x = graph.op("RESHAPE", graph.ops[-1].outputs[0], [1, 96])
    graph.op("FULLY_CONNECTED", x, *weights_for(tensor((1, 96)), (21, 96)))
    return graph
