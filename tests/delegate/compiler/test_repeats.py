"""Identical layers are lowered once, and the schedule is the same as if each had been."""

from unittest import mock

import numpy as np
import pytest

from kit.data import convolution, tensor, values
from kit.models import NONE, RELU, Graph, T, const
from support import patterns
from support.families import FAMILIES, forced_family
from support.repeats import checking_reuse
from support.running import RUNTIME, check, delegated, transfers_by_texture
from support.weights import stored_weights
from tflite_gl.kernels.logical.constants import literal, recording_reads

DEPTH = 32
# tflite-runtime cannot read block scales.
SMALL_WEIGHTS = "int4 in blocks" if RUNTIME == "ai_edge_litert" else "float16"


def reuses_in(graph, **options):
    """Compiles a graph as far as its schedule, and counts the reused lowerings."""
    stop = mock.patch("tflite_gl.runtime.session.Plan", side_effect=RuntimeError("scheduled"))
    stopped = pytest.raises(RuntimeError, match="scheduled")
    with checking_reuse() as reused, transfers_by_texture(), stop, stopped:
        delegated(graph, cache_dir=None, **options).allocate_tensors()
    return reused


def decoder(weights_format, tokens):
    graph, x, rng = Graph(), tensor((tokens, DEPTH)), np.random.default_rng(0)
    starts, caches = T(np.zeros(3, np.int32)), []

    def dense(x):
        if weights_format == "float32":
            weights = patterns.weights(rng, DEPTH, DEPTH)
        else:
            weights, _ = stored_weights(graph, weights_format, (DEPTH, DEPTH))
        return graph.op("FULLY_CONNECTED", x, weights, None)

    for layer in range(4):
        mean = graph.op("MEAN", graph.op("MUL", x, x), [-1], keepDims=True)
        scale = graph.op("RSQRT", graph.op("ADD", mean, patterns.scalar(10.0**-layer)))
        y = graph.op("MUL", graph.op("MUL", x, scale), const(values((DEPTH,), seed=layer)))
        q, k, v = (graph.op("RESHAPE", dense(y), [2, tokens, -1]) for _ in range(3))
        for rows in (k, v):
            old = tensor((2, 64, DEPTH // 2), seed=len(caches))
            caches.append(graph.op("DYNAMIC_UPDATE_SLICE", old, rows, starts))
        shares = graph.op("SOFTMAX", graph.op("BATCH_MATMUL", q, caches[-2], adjY=True), beta=1.0)
        y = graph.op("RESHAPE", graph.op("BATCH_MATMUL", shares, caches[-1]), [tokens, DEPTH])
        x = graph.op("ADD", x, dense(y))
    return graph


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(("weights_format", "tokens"), [(SMALL_WEIGHTS, 1), ("int8", 16)])
def test_a_decoders_layers_are_lowered_once(weights_format, tokens, family):
    with forced_family(family):
        reused = reuses_in(decoder(weights_format, tokens))
    assert any(kernel.startswith("attention") for kernel in reused)
    assert reused.total() >= 8


@pytest.mark.parametrize("family", ["software", "NVIDIA", "Mali"])
@pytest.mark.parametrize(
    "pattern",
    [
        *(patterns.padding, patterns.loop, patterns.epilogue, patterns.elementwise, patterns.rows),
        *(patterns.attention, patterns.groups, patterns.branches, patterns.recurrence),
        *(patterns.many_small_branches, patterns.wide_elementwise_region, patterns.duplicates),
        *(patterns.separable, patterns.few_queries, patterns.prologue, patterns.cache_updates),
    ],
    ids=lambda pattern: pattern.__name__,
)
def test_the_fusion_patterns_are_lowered_alike(pattern, family):
    for matches in (True, False):
        model = pattern(np.random.default_rng(0), matches)
        with forced_family(family):
            reuses_in(model[0] if isinstance(model, tuple) else model)


def layer(graph, x, seed, *, activation=NONE, alpha=0.25, op="ADD", size=1, gain=1, shift=1):
    """Builds a convolution, and an epilogue that reads a slice of another tensor."""
    filters = const(gain * values((8, size, size, 8), seed=seed) / 8)
    options = {"strideW": 1, "strideH": 1, "fusedActivationFunction": activation}
    y = graph.op("CONV_2D", x, filters, const(values((8,), seed=seed)), **options)
    y = graph.op("LEAKY_RELU", y, alpha=alpha)
    rows = graph.op("SLICE", tensor((1, 8, 5, 8), seed=seed), [0, shift, 0, 0], [1, 6, 5, 8])
    return graph.op(op, y, rows)


def chain(**changes):
    graph, x = Graph(), tensor((1, 6, 5, 8))
    for seed in range(4):
        x = layer(graph, x, seed, **(changes if seed == 2 else {}))
    return graph


@pytest.mark.parametrize(
    "change",
    [{"activation": RELU}, {"op": "SUB"}, {"size": 3}, {"shift": 2}, {"alpha": 0.5}],
    ids=str,
)
def test_a_layer_that_differs_in_one_thing_is_lowered_itself(change):
    assert reuses_in(chain(**change)).total() == reuses_in(chain()).total() - 1


@pytest.mark.parametrize("family", ["software", "NVIDIA"])
def test_each_layer_runs_with_its_own_weights(family):
    with forced_family(family), checking_reuse() as reused:
        check(chain(), cache_dir=None)
        check(decoder("float32", 1), cache_dir=None)
    assert reused.total() >= 8


def test_a_lowering_that_read_the_weights_is_not_reused():
    """With fp16, the range of a layer's weights decides whether they can be stored in it."""
    assert reuses_in(chain(gain=1e6))
    assert not reuses_in(chain(gain=1e6), precision="fp16")


@pytest.mark.parametrize("family", ["software", "AMD", "Mali"])
def test_quantized_layers_that_differ_only_in_their_values(family):
    graph, x = Graph(), tensor((1, 6, 5, 8), "int8")
    for seed in range(4):
        x = convolution(graph, x, 8, 8, seed=seed)
    with forced_family(family):
        reuses_in(graph)


def test_an_enclosing_block_records_the_reads_too():
    """The cache folder's record of what the compiler read encloses that of each lowering."""
    constant = literal(np.zeros(3)).constant
    with recording_reads() as outer, recording_reads() as inner:
        constant.values()
    assert outer == inner == {constant.address}
