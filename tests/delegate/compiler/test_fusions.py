"""On every GPU family, a graph gives the same answers with each pass on and off."""

import numpy as np
import pytest

from kit.data import small_network
from kit.models import Graph
from support import patterns
from support.families import FAMILIES, forced_family
from support.running import assert_close, check, delegated, kernels, run
from tflite_gl.compiler import passes
from tflite_gl.compiler.passes import update_pairs

# Each pass has a builder of graphs, and a number of seeds to try on each family.
PATTERNS = {
    passes.fold_padding: (patterns.padding, 1),
    passes.flatten_lists: (patterns.loop, 1),
    passes.batch_matmuls: (patterns.loop, 1),
    passes.fuse_epilogues: (patterns.epilogue, 1),
    passes.fuse_elementwise: (patterns.elementwise, 1),
    passes.fuse_rows: (patterns.rows, 1),
    passes.fuse_attention: (patterns.attention, 4),
    passes.fuse_groups: (patterns.groups, 1),
    passes.simplify_epilogues: (patterns.activations, 1),
    passes.join_branches: (patterns.branches, 2),
    passes.roll_recurrences: (patterns.recurrence, 2),
    passes.concatenations_as_views: (patterns.evenly_spaced_pieces, 2),
    passes.batch_branches: (patterns.many_small_branches, 1),
    passes.fuse_elementwise_regions: (patterns.wide_elementwise_region, 1),
    passes.merge_duplicates: (patterns.duplicates, 1),
    passes.fuse_separable: (patterns.separable, 1),
    passes.split_attention: (patterns.few_queries, 2),
    passes.fuse_prologues: (patterns.prologue, 2),
}
# These passes must fire on only some families. The others must fire on all.
GAINING = {
    passes.split_attention: {"NVIDIA", "AMD", "Intel", "Mali", "Adreno", "unknown"},
    passes.fuse_prologues: set(FAMILIES) - {"software"},
    passes.fuse_separable: set(FAMILIES) - {"software", "Raspberry Pi"},
}
# No graph can run without this pass, so it cannot be turned off.
REQUIRED = {passes.lower_concatenations}


def test_every_pass_has_a_pattern():
    assert {each for phase in passes.PASSES.values() for each in phase} == {*PATTERNS, *REQUIRED}


def outline(graph):
    return [(each.operation, each.epilogue) for each in graph.statements]


def outputs_with(rewrite, replacement, model, monkeypatch):
    """Runs a model with one pass replaced. No pass may lose a node of the model meanwhile."""
    content, feeds = model if isinstance(model, tuple) else (model.build(), model.feeds)
    changed = {
        name: tuple(replacement if each is rewrite else each for each in phase)
        for name, phase in passes.PASSES.items()
    }
    nodes = {}

    def note_nodes(stage, graph):
        nodes[stage] = {node for each in graph.statements for node in each.nodes()}

    with monkeypatch.context() as patch, passes.observed_by(note_nodes):
        patch.setattr(passes, "PASSES", changed)
        outputs = run(delegated(content), feeds)
    assert nodes[passes.FIRST_STAGE]
    for stage, found in nodes.items():
        assert found == nodes[passes.FIRST_STAGE], f"{stage} lost a node"
    return outputs


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("rewrite", PATTERNS, ids=lambda rewrite: rewrite.__name__)
def test_a_pass_changes_no_answer(rewrite, family, monkeypatch):
    (pattern, count), number, fired = PATTERNS[rewrite], list(FAMILIES).index(family), []

    def watched(graph, target):
        before = outline(graph)
        rewrite(graph, target)
        fired.append(outline(graph) != before)

    for seed, matches in [*((seed, True) for seed in range(count)), (count, False)]:
        model = pattern(np.random.default_rng([number, seed]), matches)
        fired.clear()
        with forced_family(family):
            on = outputs_with(rewrite, watched, model, monkeypatch)
            off = outputs_with(rewrite, lambda *_: None, model, monkeypatch)
        if matches:
            assert any(fired) == (family in GAINING.get(rewrite, FAMILIES)), f"seed {seed}"
        else:
            assert not any(fired), "the pass rewrote a near miss"
        for ours, plain in zip(on, off, strict=True):
            np.testing.assert_allclose(ours, plain, rtol=2e-5, atol=2e-5, err_msg=f"seed {seed}")


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("matches", [True, False])
def test_paired_updates_change_no_answer(matches, family, monkeypatch):
    model = patterns.cache_updates(np.random.default_rng(list(FAMILIES).index(family)), matches)
    with forced_family(family):
        assert kernels(model).count("update") == (1 if matches else 2)
        on = run(delegated(model), model.feeds)
        monkeypatch.setattr(update_pairs, "_can_share", lambda *_: False)
        assert_close(on, run(delegated(model), model.feeds), tolerance=0)


@pytest.mark.parametrize("additions", range(6))
def test_updates_are_paired_only_within_the_samplers(additions):
    """A constant start is one number, but it needs a sampler once it is padded."""
    graph, rng, caches = Graph(), np.random.default_rng(0), []
    for at in (2, 5):
        box = patterns.noise(rng, 2, 2, 3, 8)
        for _ in range(additions):
            box = graph.op("ADD", box, patterns.noise(rng, 2, 2, 3, 8))
        starts = graph.op("PACK", 0, 1, np.int32(at), 0, valuesCount=4)
        cache = graph.op("DYNAMIC_UPDATE_SLICE", patterns.noise(rng, 2, 3, 9, 8), box, starts)
        caches.append(cache)
    graph.outputs = [graph.op("NEG", cache) for cache in caches]
    with forced_family("NVIDIA"):
        check(graph, limits="minimum")


@pytest.mark.parametrize("widths", [(6, 4, 8), (4, 6, 8), (3, 16)])
def test_joined_gemms_read_a_source_that_is_already_there(widths):
    """A GEMM whose width is not a multiple of four moves to the end of the joined GEMM."""
    graph, rng = Graph(), np.random.default_rng(0)
    x = graph.op("NEG", patterns.noise(rng, 1, 5, 2, 8))
    graph.outputs = [
        graph.op("FULLY_CONNECTED", x, patterns.weights(rng, width, 8), None, keepNumDims=True)
        for width in widths
    ]
    graph.outputs = [graph.op("CONCATENATION", *graph.outputs, axis=3)]
    check(graph)


def test_a_pass_that_breaks_the_order_is_an_error(monkeypatch):
    monkeypatch.setitem(passes.PASSES, "last", (lambda graph, _: graph.statements.reverse(),))
    with pytest.raises(RuntimeError, match="before one of its inputs"):
        run(delegated(model := small_network()), model.feeds)
