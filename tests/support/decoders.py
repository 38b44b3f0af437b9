"""Models with named signatures and a cache."""

import numpy as np

from kit.models import Graph, T, assemble, const, pack, result

CONTEXT, VOCABULARY = 10, 11


def signed(graphs, names):
    """`names` has each signature's lists of input and output names."""
    model = assemble(graphs, {key: number for number, key in enumerate(names)})
    for signature, (inputs, outputs) in zip(model.signatureDefs, names.values(), strict=True):
        for end, name in zip(signature.inputs + signature.outputs, inputs + outputs, strict=True):
            end.name = name
    return pack(model)


def summing_decoder(with_mask=False):
    """In litert-torch's form. Its next token is the sum of all so far, modulo the vocabulary."""
    inputs, outputs = (
        ["tokens", "input_pos", "kv_cache_k_0", *["mask"] * with_mask],
        ["kv_cache_k_0"],
    )
    names = {"prefill_4": (inputs, outputs), "decode": (inputs, [*outputs, "logits"])}
    return signed([_summing(4, with_mask), _summing(1, with_mask)], names)


def _summing(length, with_mask):
    tokens, positions = T(np.zeros((1, length), np.int32)), T(np.zeros(length, np.int32))
    cache = T(np.zeros((1, CONTEXT, 1, 1), np.float32))
    mask = T(np.zeros((1, 1, length, CONTEXT), np.float32))
    graph = Graph(given_inputs=[tokens, positions, cache, *[mask] * with_mask])
    rows = graph.op("RESHAPE", graph.op("CAST", tokens, out=result()), [1, length, 1, 1])
    starts = graph.op("MUL", graph.op("SLICE", positions, [0], [1]), [0, 1, 0, 0])
    new = graph.op("DYNAMIC_UPDATE_SLICE", cache, rows, starts, out=result(shape=cache.shape))
    graph.outputs = [new]
    if length == 1:
        if with_mask:
            weights = graph.op("EXP", mask)
        else:
            seen = graph.op("LESS_EQUAL", list(range(CONTEXT)), positions, out=result("bool"))
            weights = graph.op("CAST", seen, out=result())
        terms = graph.op("MUL", graph.op("RESHAPE", new, [1, 1, 1, CONTEXT]), weights)
        best = graph.op("FLOOR_MOD", graph.op("SUM", terms, [3]), const(VOCABULARY, np.float32))
        distances = graph.op("SQUARED_DIFFERENCE", best, const(range(VOCABULARY), np.float32))
        graph.outputs.append(graph.op("NEG", distances))
    return graph
