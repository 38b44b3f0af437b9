"""Test cases for the custom ops of language models, with their definitions in NumPy."""

import math

import numpy as np
from flatbuffers import flexbuffers

from kit.data import values
from kit.models import T, const, result, single
from support.cases.registry import Case, case


@case("gated_delta_update")
def gated_delta_update(op, dtype, count=5, decay=1.0, resets=()):
    queries, keys = (values((2, 2, count, 6), seed=seed) for seed in (1, 2))
    keys /= np.linalg.norm(keys, axis=-1, keepdims=True)
    given, first = values((2, 4, count, 5), seed=3), values((2, 4, 6, 5), seed=4)
    beta, log_decay = abs(values((2, 4, count), seed=5)) / 2, -decay * abs(values((2, 4, count)))
    log_decay[..., list(resets)] = -np.inf
    state, outputs = first.astype(float), []
    for t in range(count):
        query, key = (each[:, :, t, None].repeat(2, axis=1) for each in (queries, keys))
        state = state * np.exp(log_decay[:, :, t, None, None])
        delta = (given[:, :, t, None] - key @ state) * beta[:, :, t, None, None]
        state = state + key.swapaxes(2, 3) * delta
        outputs.append(query @ state)
    inputs = queries, keys, given, beta, log_decay, first
    graph = single(
        op, *inputs, out=[result(), result()], custom=bytes(flexbuffers.Dumps({"mode": 0}))
    )
    return Case(graph, [np.concatenate(outputs, axis=2).astype(dtype), state.astype(dtype)])


def _expert_weights(kind, blocks, outputs, experts, depth, seed):
    """Returns the op's inputs for one layer of expert weights, and the floats that they encode."""
    shape = (outputs, experts, 1, depth)
    if kind == "fp32":
        return [const(floats := values(shape, seed=seed) / 8)], floats[:, :, 0]
    most = 127 if kind == "int8" else 7
    numbers = values(shape, "int8", -most, most, seed=seed)
    scales = (abs(values((outputs, experts, 1, blocks), seed=seed)) + 1) / (8 * most)
    pairs = (numbers[..., ::2] & 15) | (numbers[..., 1::2] << 4)
    floats = numbers * scales.repeat(depth // blocks, axis=-1)
    return [const(numbers if kind == "int8" else pairs), const(scales)], floats[:, :, 0]


@case("moe")
def moe(op, dtype, kind="fp32", blocks=1, tokens=3, activation="gelu", chosen=None):
    experts, active, depth, hidden = 5, 2, 64, 32
    x, shares = values((1, tokens, depth)), values((1, tokens, active), seed=1)
    chosen = values(shares.shape, "int32", -experts, experts - 1) if chosen is None else chosen
    sizes = ((hidden, experts, depth), (hidden, experts, depth), (depth, experts, hidden))
    layers = [_expert_weights(kind, blocks, *size, seed) for seed, size in enumerate(sizes)]
    scales = values((1, 1, 1, experts), seed=2)

    gate, up, down = (
        floats.astype(float).take(chosen[0], axis=1, mode="wrap") for _, floats in layers
    )
    gated = np.einsum("td,htad->tah", x[0], gate)
    by_tanh = np.tanh(math.sqrt(2 / math.pi) * (gated + 0.044715 * gated**3))
    step = by_tanh if activation == "gelu_tanh" else np.vectorize(math.erf)(gated / math.sqrt(2))
    inner = gated * (1 + step) / 2 * np.einsum("td,htad->tah", x[0], up)
    weights = shares[0] * scales.take(chosen[0], mode="wrap")
    expected = np.einsum("tah,dtah,ta->td", inner, down, weights)

    options = {"num_experts": experts, "num_active_experts": active, "model_dim": depth}
    options |= {"hidden_dim": hidden, "weight_type": kind}
    options |= {"activation": activation} if activation != "gelu" else {}
    stored = [each for inputs, _ in layers for each in inputs]
    graph = single(
        op,
        x,
        shares,
        T(chosen),
        *stored,
        const(scales),
        out=result(shape=x.shape),
        custom=bytes(flexbuffers.Dumps(options)),
    )
    return Case(graph, expected[None].astype(dtype))
