"""Compares random graphs with the reference kernels, on each family of GPUs.

python -m support.search FIRST_SEED COUNT [KIND ...]
"""

import itertools
import math
import random
import sys
import traceback
import warnings
from dataclasses import dataclass, field

import numpy as np

from kit.models import Graph
from support.families import FAMILIES, forced_family
from support.graphs import (
    EVERY_STEP,
    MAPS,
    MOVES,
    PRODUCTS,
    STATISTICS,
    SUMS,
    layers,
    moves,
    random_graph,
)
from support.graphs.draft import CPU_OP
from support.running import delegated, invoke, plans, reference
from tflite_gl import GLDelegate
from tflite_gl.internal import subgraphs_of

_ALL_AWKWARD = (np.nan, np.inf, -np.inf, -0.0, 0.0, 1e30, -1e20, 1e-30)
_MAY_STAY_ON_CPU = {CPU_OP, "CALL_ONCE"}
_QUANTIZED_STEPS = MOVES + MAPS + PRODUCTS + SUMS
_BATCHED_STEPS = [step for step in MOVES if step not in (moves.variable, moves.update)]
_BATCHED_STEPS += (MAPS + STATISTICS + [layers.dense, layers.dense, layers.reduce]) * 2


@dataclass(frozen=True)
class Kind:
    steps: list
    dtype: str = "float32"
    tolerance: float = 0
    """The allowed error, as a share of an output's largest value or of 1. 0 means bit for bit."""
    is_each_judged: bool = False
    """Whether the tolerance is relative to each value, and not to the largest."""
    awkward: tuple = ()
    """Special values, such as NaN, that replace some of the inputs' floats."""
    options: dict = field(default_factory=dict)
    copies: int = 1
    """How many copies of the graph run side by side, each with its own inputs and weights."""


KINDS = {
    "float32": Kind(EVERY_STEP, tolerance=5e-5),
    "fp16": Kind(EVERY_STEP, tolerance=5e-3, options={"precision": "fp16"}),
    "int8": Kind(_QUANTIZED_STEPS, "int8"),
    # The CPU has no DYNAMIC_UPDATE_SLICE for this type.
    "uint8": Kind([step for step in _QUANTIZED_STEPS if step is not moves.update], "uint8"),
    "nan": Kind(EVERY_STEP, tolerance=5e-5, awkward=(np.nan, -0.0, 1e-30)),
    # Leave out sums, because with huge terms their result depends on the order.
    "extremes": Kind(MOVES + MAPS * 3, tolerance=5e-5, is_each_judged=True, awkward=_ALL_AWKWARD),
    "bits": Kind(MOVES, awkward=_ALL_AWKWARD),
    "branches": Kind(_BATCHED_STEPS, tolerance=5e-5, copies=8),
}


def _side_by_side(graphs):
    """Joins like graphs into one, and shuffles the float weights of each."""
    rng, whole = np.random.default_rng(0), Graph(outputs=[])
    for graph in graphs:
        whole.ops += graph.ops
        whole.outputs += graph.outputs
        for tensor in dict.fromkeys(t for op in graph.ops for t in op.inputs if t and t.constant):
            if tensor.data.dtype == np.float32:
                tensor.data = rng.permutation(tensor.data.ravel()).reshape(tensor.data.shape)
    return whole


def _feeds(graph, awkward, turn):
    """Returns inputs that differ in each turn, so that a stale result cannot pass."""
    rng = np.random.default_rng(turn)
    feeds = [rng.permutation(feed.ravel()).reshape(feed.shape) for feed in graph.feeds]
    for flat in (feed.reshape(-1) for feed in feeds if awkward and feed.dtype == np.float32):
        count = min(len(awkward), math.ceil(flat.size / 3))
        flat[rng.choice(flat.size, count, replace=False)] = rng.permutation(awkward)[:count]
    return feeds


def _assert_same(got, want, kind):
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    if not kind.tolerance:
        np.testing.assert_array_equal(*(a.view(f"i{a.itemsize}") for a in (got, want)))
    else:
        largest = 1 if kind.is_each_judged else np.abs(want[np.isfinite(want)]).max(initial=1)
        relative = kind.tolerance * kind.is_each_judged
        np.testing.assert_allclose(got, want, rtol=relative, atol=kind.tolerance * largest)


def family_for(seed):
    return list(FAMILIES)[seed % len(FAMILIES)]


def compare(name, seed):
    """Checks two runs of a random graph against the CPU, and returns the kernels that they used."""
    kind = KINDS[name]
    graphs = [random_graph(f"{name} {seed}", kind.dtype, kind.steps) for _ in range(kind.copies)]
    graph = _side_by_side(graphs) if kind.copies > 1 else graphs[0]
    content, rng = graph.build(), random.Random(seed)
    layout, limits = rng.choice(["linear", "planar"]), rng.choice(["device", "minimum"])
    with forced_family(family_for(seed), layout=layout):
        delegate = GLDelegate(exclude=[CPU_OP], limits=limits, **kind.options)
        ours, theirs = delegated(content, delegate), reference(content)
    theirs.allocate_tensors()
    ours.allocate_tensors()
    for turn in range(2):
        feeds = _feeds(graph, kind.awkward, turn)
        expected = invoke(theirs, feeds)
        for got, want in zip(invoke(ours, feeds), expected, strict=True):
            _assert_same(got, want, kind)
    left = {node.op for subgraph in subgraphs_of(delegate) for node in subgraph.on_cpu}
    assert left <= _MAY_STAY_ON_CPU, delegate.report()
    return [each.shader.kernel for plan in plans(delegate) if plan for each in plan.dispatches]


def main(first, count, names):
    warnings.simplefilter("ignore")
    wrong = []
    for seed, name in itertools.product(range(first, first + count), names):
        # Printed first, so that a crash shows its seed.
        print(name, seed, family_for(seed), flush=True)
        try:
            compare(name, seed)
        except Exception:
            traceback.print_exc(limit=-3, file=sys.stdout)
            wrong.append((name, seed))
    print(f"{count * len(names)} compared; wrong: {wrong}")
    return bool(wrong)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3:] or list(KINDS)))
