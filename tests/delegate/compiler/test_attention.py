"""Tests that attention is recognized however a converter writes it, and takes one dispatch."""

import numpy as np
import pytest

from kit.data import tensor, values
from kit.models import Graph, T, result
from support.attention import attention, causal, scalar
from support.families import forced_family
from support.running import assert_close, check, delegated, kernels, plan_of, reference, run
from tflite_gl.kernels.logical.attention import MAX_KEYS
from tflite_gl.kernels.target import MAX_STEPS


def with_closed_row(mask):
    mask[2] = -1e9
    return mask


KINDS = {
    "plain": {},
    "one token": {"tokens": 1, "groups": 3, "mask": causal(1, 70)},
    "one token, transposed": {"tokens": 1, "is_transposed": True, "mask": causal(1, 70)},
    "many tokens": {"tokens": 19, "mask": causal(19, 70)},
    "grouped, capped and causal": {"groups": 2, "cap": 2.0, "mask": causal(5, 70)},
    "sliding window": {"keys": 601, "depth": 12, "mask": causal(5, 601, -1e9, window=270)},
    "transposed cache": {"is_transposed": True, "groups": 2, "mask": causal(5, 70) == 0},
    "a row with no key": {"mask": with_closed_row(causal(5, 70, -1e9))},
    "a tile with such a row": {"tokens": 19, "mask": with_closed_row(causal(19, 70, -1e9))},
}


@pytest.mark.parametrize("family", ["software", "NVIDIA", "Raspberry Pi"])
@pytest.mark.parametrize("kind", KINDS)
def test_attention_is_one_dispatch(kind, family):
    with forced_family(family):
        name, *joining = kernels(attention(**KINDS[kind]))
    assert name.startswith("attention")
    assert joining == ["attention_join"] * (family == "NVIDIA" and kind == "sliding window")


@pytest.mark.parametrize("keys", [4 * MAX_STEPS, MAX_KEYS])
def test_one_token_sees_all_of_a_long_context(keys):
    """llvmpipe silently ends very long loops. The oracle is float64, since TFLite's sums drift."""
    graph = attention(tokens=1, keys=keys, depth=64, mask=values((1, keys)))
    q, k, v, mask = (np.float64(graph.feeds[index]) for index in (0, 1, 3, 2))
    weights = np.exp(np.einsum("bthd,bkhd->bthk", 0.6 * q, 0.6 * k) + mask)
    mixed = np.einsum("bthk,bkhd->bthd", weights / weights.sum(axis=-1, keepdims=True), v)
    check(graph, expected=[np.float32(mixed)])
    assert all(each.shader.kernel.startswith("attention") for each in plan_of(graph).dispatches)


def test_scores_are_never_stored():
    plan = plan_of(attention(tokens=512, keys=512))
    assert plan.activation_bytes < 2 * 2 * 512 * 512 * 4 / 4


@pytest.mark.parametrize("family", ["software", "NVIDIA", "Mali"])
@pytest.mark.parametrize("keys", [16, 600])
@pytest.mark.parametrize("closed", [-1e4, -1e5, -1e9, -1e30, -3e38])
def test_a_masked_key_counts_if_its_score_outweighs_the_mask(closed, keys, family):
    graph, mask = Graph(), np.where(np.arange(keys) < 4, 0, closed).astype(np.float32)
    queries, stored_keys, stored_values = (tensor((1, n, 4), seed=n) for n in (1, keys, keys))
    queries.data[:] = stored_keys.data[0, -3] = (-1.1 * closed / 4) ** 0.5
    stored_keys.data[0, :4] = 0
    scores = graph.op("ADD", graph.op("BATCH_MATMUL", queries, stored_keys, adjY=True), T(mask))
    graph.op("BATCH_MATMUL", graph.op("SOFTMAX", scores, beta=1.0), stored_values)
    with forced_family(family):
        check(graph, expected=[stored_values.data[:, -3:-2]])
        assert kernels(graph)[0].startswith("attention")


@pytest.mark.parametrize("family", ["software", "Mali"])
@pytest.mark.parametrize(
    ("closed", "cap"), [(-np.inf, None), (np.finfo(np.float32).min, None), (-1e4, 50.0)]
)
def test_keys_are_skipped_if_no_score_can_outweigh_their_mask(closed, cap, family):
    """A NaN in a key is harmless only if that key is never read."""
    graph = attention(keys=600, mask=causal(5, 600, closed), cap=cap)
    expected = run(reference(graph), graph.feeds)[0]
    for memory in (feed for feed in graph.feeds if feed.shape[1:2] == (600,) and feed.ndim == 4):
        memory[:, 320:] = np.nan
    with forced_family(family):
        np.testing.assert_allclose(run(delegated(graph), graph.feeds)[0], expected, atol=1e-5)


def test_weights_that_are_an_output_too_are_computed_apart():
    graph = attention()
    weights = next(op for op in graph.ops if op.name == "SOFTMAX").outputs[0]
    graph.outputs = [weights, graph.ops[-1].outputs[0]]
    assert "normalization" in kernels(graph)


def test_a_depth_that_splits_texels_is_still_right():
    check(attention(depth=6, mask=values((5, 70))))


def cached(dtype, zero, seen, offset=0.0):
    """Builds one token's attention over a cache of a smaller type, with a bool mask."""
    graph, keys, scale = Graph(), 1028, 0.02 if "int" in dtype else None
    caches = [tensor(shape, dtype, seed=len(dtype)) for shape in ((2, keys, 8), (2, 8, keys))]
    for cache in caches:
        cache.scale, cache.zero = scale, zero
    k, v = (graph.op("DEQUANTIZE" if scale else "CAST", each, out=result()) for each in caches)
    scores = graph.op("BATCH_MATMUL", tensor((2, 3, 8)), k, adjY=True)
    scores = graph.op("ADD", scores, scalar(offset))
    scores = graph.op("SELECT_V2", T(np.arange(keys) < seen), scores, scalar(-1e4), out=result())
    graph.op("BATCH_MATMUL", graph.op("SOFTMAX", scores, beta=1.0), v, adjY=True)
    return graph


@pytest.mark.parametrize("family", ["software", "NVIDIA"])
@pytest.mark.parametrize(("dtype", "zero"), [("int8", 0), ("uint8", 131), ("float16", 0)])
def test_a_cache_is_read_as_it_is_stored(dtype, zero, family):
    with forced_family(family):
        assert all(name.startswith("attention") for name in kernels(cached(dtype, zero, 700)))


@pytest.mark.parametrize("family", ["software", "NVIDIA"])
def test_masked_keys_are_skipped_under_a_bool_mask(family):
    """A NaN in a skipped key reaches the reference's result, but not ours."""
    graph = cached("float16", 0, 6)
    expected = run(reference(graph), graph.feeds)
    graph.feeds[1][..., 64:] = np.nan
    assert np.isnan(run(reference(graph), graph.feeds)[0]).all()
    with forced_family(family):
        assert_close(run(delegated(graph), graph.feeds), expected)


@pytest.mark.parametrize("family", ["software", "NVIDIA"])
@pytest.mark.parametrize("seen", [0, 6, 700])
def test_masked_keys_count_where_the_others_score_even_lower(seen, family):
    with forced_family(family):
        check(cached("int8", 0, seen, offset=-2e4))
