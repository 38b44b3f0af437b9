"""Builds seeded random graphs, aimed at the patterns that the compiler rewrites."""

from support.graphs import layers, moves
from support.graphs.draft import CHANNELS, SIZES, Draft

MOVES = [moves.transpose, moves.pad, moves.stride, moves.split, moves.stack, moves.tile]
MOVES += [moves.gather, moves.variable, moves.on_cpu]
MOVES += [moves.reshape, moves.cut, moves.concatenate, moves.update] * 2
MAPS = [layers.activate, layers.combine, layers.combine, layers.pool]
PRODUCTS = [layers.convolve, layers.dense, layers.branch] * 2 + [layers.unroll]
STATISTICS = [layers.softmax, layers.normalize, layers.normalize, layers.attend]
SUMS = [layers.reduce, layers.average]
EVERY_STEP = MOVES + MAPS + PRODUCTS + STATISTICS + SUMS


def random_graph(seed, dtype="float32", steps=EVERY_STEP):
    draft = Draft(seed, dtype)
    rows = draft.choices(SIZES, k=draft.choice([1, 2, 3, 3, 3]))
    draft.known.append(draft.input((*rows, draft.choice(CHANNELS))))
    results = []
    while len(results) < 3 or (len(results) < 8 and draft.chance(0.75)):
        x = draft.recent()
        if (made := draft.choice(steps)(draft, x)) is not x:
            results.append(made)
    graph = draft.graph
    read = {tensor for op in graph.ops for tensor in op.inputs}
    computed = [tensor for tensor in draft.known if tensor.data is None]
    # Any tensor may be an output too, which forbids most rewrites of it.
    extra = draft.choices(computed, k=draft.choice([0, 0, 1, 2]))
    graph.outputs = list(
        dict.fromkeys([results[-1], *(t for t in results if t not in read), *extra])
    )
    if draft.start.ops:
        graph.bodies.append(draft.start)
        graph.op("CALL_ONCE", out=[], initSubgraphIndex=1)
        graph.ops.insert(0, graph.ops.pop())
    return graph
