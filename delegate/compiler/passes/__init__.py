"""The passes that rewrite a graph, grouped in phases.

There is no constant folding pass, because constants are folded while the graph is built.
"""

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar

from tflite_gl.compiler.passes.attention.fusion import fuse_attention
from tflite_gl.compiler.passes.attention.splitting import split_attention
from tflite_gl.compiler.passes.branches.batching import batch_branches
from tflite_gl.compiler.passes.branches.fusion import join_branches
from tflite_gl.compiler.passes.concatenation import lower_concatenations
from tflite_gl.compiler.passes.concatenation_views import concatenations_as_views
from tflite_gl.compiler.passes.duplicates import merge_duplicates
from tflite_gl.compiler.passes.elementwise_fusion import fuse_elementwise
from tflite_gl.compiler.passes.elementwise_regions import fuse_elementwise_regions
from tflite_gl.compiler.passes.epilogue_fusion import fuse_epilogues
from tflite_gl.compiler.passes.group_fusion import fuse_groups
from tflite_gl.compiler.passes.loops import batch_matmuls, flatten_lists
from tflite_gl.compiler.passes.padding import fold_padding
from tflite_gl.compiler.passes.prologue_fusion import fuse_prologues
from tflite_gl.compiler.passes.recurrence.rolling import roll_recurrences
from tflite_gl.compiler.passes.row_fusion import fuse_rows
from tflite_gl.compiler.passes.separable_fusion import fuse_separable
from tflite_gl.compiler.passes.simplification import simplify_epilogues
from tflite_gl.graph.statements import Graph
from tflite_gl.kernels.target import Target

Pass = Callable[[Graph, Target], None]

PASSES: dict[str, tuple[Pass, ...]] = {
    # The graph is as the visitors built it. Each elementwise statement calls one function, and
    # no statement has an epilogue.
    "structure": (
        fold_padding,
        flatten_lists,
        batch_matmuls,
        join_branches,
        roll_recurrences,
        batch_branches,
        concatenations_as_views,
    ),
    # Chains of elementwise statements become expressions and epilogues.
    "expressions": (
        # This comes first, so that each bias and activation stays with its own convolution.
        fuse_epilogues,
        lower_concatenations,
        fuse_elementwise_regions,
        fuse_elementwise,
        # Again, for chains that read a result more than once, such as GELU's.
        fuse_epilogues,
    ),
    # Reductions and matmuls, with the expressions around them, become larger operations.
    "patterns": (fuse_rows, fuse_attention, fuse_groups),
    # Elementwise fusion runs again, for what the new operations read, such as attention's queries.
    "cleanup": (fuse_elementwise, merge_duplicates, simplify_epilogues),
    # Each statement is now one kernel. These passes join or split kernels to suit the GPU.
    "kernels": (fuse_separable, split_attention, fuse_prologues),
}
FIRST_STAGE = "translate"
"""The stage name that an observer receives with the graph before any pass has run."""

Observer = Callable[[str, Graph], None]
_OBSERVER = ContextVar[Observer]("observer", default=lambda _stage, _graph: None)


def optimize(graph: Graph, target: Target) -> None:
    """Runs every pass on a graph, and removes the dead statements after each."""
    observe = _OBSERVER.get()
    graph.remove_dead_statements()
    observe(FIRST_STAGE, graph)
    for phase, rewrites in PASSES.items():
        for rewrite in rewrites:
            before = list(graph.statements)
            rewrite(graph, target)
            if graph.statements != before or any(each.former_inputs for each in before):
                graph.remove_dead_statements()
            observe(rewrite.__name__, graph)
        observe(phase, graph)


def stage_names() -> list[str]:
    """Returns the stage names that an `observed_by` callback receives.

    The last name is the stage of the fully optimized graph.
    """
    names = [FIRST_STAGE]
    for phase, rewrites in PASSES.items():
        names += [*(rewrite.__name__ for rewrite in rewrites), phase]
    return list(dict.fromkeys(names))


@contextlib.contextmanager
def observed_by(observer: Observer) -> Iterator[None]:
    """Within this context, calls `observer(stage, graph)` after each pass and each phase.

    This applies to every graph that the current thread compiles.
    """
    token = _OBSERVER.set(observer)
    try:
        yield
    finally:
        _OBSERVER.reset(token)
