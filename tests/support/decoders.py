"""Builds models that have named signatures and a KV cache."""

import numpy as np

from kit.models import Graph, T, assemble, const, pack, result

CONTEXT, VOCABULARY, PREFILL, RING, WINDOW = 30, 11, 4, 8, 5


def signed(graphs, names):
    """Builds a model. `names` has each signature's lists of input and output names."""
    model = assemble(graphs, {key: number for number, key in enumerate(names)})
    for signature, (inputs, outputs) in zip(model.signatureDefs, names.values(), strict=True):
        for end, name in zip(signature.inputs + signature.outputs, inputs + outputs, strict=True):
            end.name = name
    return pack(model)


def summing_decoder(mask=None, kind="cache", context=CONTEXT, prefills=(PREFILL,)):
    """Builds a decoder whose next token is the sum of the tokens that it sees, modulo VOCABULARY.

    It has litert-torch's signatures. With a "cache" it sees all tokens, and with a "ring" the last
    WINDOW. A "recurrent" one ignores padding, and a "padding-sensitive" one does not. An "embedded"
    one takes embeddings in place of tokens.
    """
    lengths = {**{f"prefill_{length}": length for length in prefills}, "decode": 1}
    return named({name: _summing(length, mask, kind, context) for name, length in lengths.items()})


def named(graphs):
    """Builds a model with a signature for each graph, whose ports have their tensors' names."""
    ports = ((each.inputs, each.outputs or each.ops[-1].outputs) for each in graphs.values())
    ends = [[[tensor.name for tensor in side] for side in sides] for sides in ports]
    return signed(list(graphs.values()), dict(zip(graphs, ends, strict=True)))


def embedder(lengths):
    """Builds an embedder in which each token's embedding is half its number."""
    graphs = [Graph() for _ in lengths]
    for graph, length in zip(graphs, lengths, strict=True):
        halves = const(np.arange(VOCABULARY)[:, None] / 2, np.float32)
        tokens = T(np.zeros((1, length), np.int32))
        graph.op("GATHER", halves, tokens, out=result(shape=(1, length, 1)))
    return signed(graphs, {f"embed_{n}": (["token_ids"], ["embeddings"]) for n in lengths})


def _summing(length, mask_type, kind, context):
    graph = Graph(given_inputs=[])

    def given(name, shape, dtype="float32"):
        graph.given_inputs.append(T(np.zeros(shape, dtype), name=name))
        return graph.given_inputs[-1]

    positions, slots = given("input_pos", length, "int32"), RING if kind == "ring" else context
    if kind == "embedded":
        halves = (given(name, (1, length, 1)) for name in ("embeddings", "per_layer_embeddings"))
        numbers = graph.op("ADD", *halves)
    else:
        numbers = graph.op("CAST", given("tokens", (1, length), "int32"), out=result())
    rows, cache = (
        graph.op("RESHAPE", numbers, [1, 1, length, 1]),
        given("kv_cache_k_0", (1, 1, slots, 1)),
    )
    first = graph.op("FLOOR_MOD", graph.op("SLICE", positions, [0], [1]), slots)
    new = result(shape=cache.shape, name=cache.name)
    graph.op("DYNAMIC_UPDATE_SLICE", cache, rows, graph.op("MUL", first, [0, 0, 1, 0]), out=new)
    # Nothing reads the values, but LiteRT-LM does not load a model without them.
    values = given("kv_cache_v_0", cache.shape)
    graph.outputs = [new, graph.op("ABS", values, out=result(shape=cache.shape, name=values.name))]

    mask = mask_type and given("mask", (1, 1, length, context), mask_type)
    if kind == "ring":
        mask = given("local_mask", (1, 1, length, RING + length * (length > 1)), mask_type)
    if kind in ("recurrent", "padding-sensitive"):
        terms = (
            numbers if kind == "recurrent" else graph.op("MAXIMUM", numbers, const(1, "float32"))
        )
        state, total = (
            given("kv_cache_r_0", (1, 1, 1)),
            result(shape=(1, 1, 1), name="kv_cache_r_0"),
        )
        graph.outputs.append(graph.op("ADD", state, graph.op("SUM", terms, [0, 1]), out=total))
    elif length == 1:
        if not mask:
            mask = graph.op("LESS_EQUAL", list(range(context)), positions, out=result("bool"))
        weights = graph.op("CAST" if np.dtype(mask.dtype) == bool else "EXP", mask, out=result())
        total = graph.op(
            "SUM", graph.op("MUL", graph.op("RESHAPE", new, [1, 1, 1, slots]), weights), [3]
        )
    if length == 1:
        best = graph.op("FLOOR_MOD", total, const(VOCABULARY, np.float32))
        distances = graph.op("SQUARED_DIFFERENCE", best, const(range(VOCABULARY), np.float32))
        logits = result(shape=(1, 1, VOCABULARY), name="logits")
        graph.outputs.append(graph.op("NEG", distances, out=logits))
    return graph
