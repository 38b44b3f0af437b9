"""Rewrites of the graph. Constants are not among them: they fold as the graph is built."""

from tflite_gl.compiler.passes.attention.fusion import fuse_attention
from tflite_gl.compiler.passes.attention.splitting import split_attention
from tflite_gl.compiler.passes.branches.fusion import join_branches
from tflite_gl.compiler.passes.concatenation import lower_concatenations
from tflite_gl.compiler.passes.concatenation_views import concatenations_as_views
from tflite_gl.compiler.passes.dead_code import remove_dead_statements
from tflite_gl.compiler.passes.duplicates import merge_duplicates
from tflite_gl.compiler.passes.elementwise_fusion import fuse_elementwise
from tflite_gl.compiler.passes.epilogue_fusion import fuse_epilogues
from tflite_gl.compiler.passes.group_fusion import fuse_groups
from tflite_gl.compiler.passes.loops import batch_matmuls, flatten_lists
from tflite_gl.compiler.passes.padding import fold_padding
from tflite_gl.compiler.passes.prologue_fusion import fuse_prologues
from tflite_gl.compiler.passes.recurrence.rolling import roll_recurrences
from tflite_gl.compiler.passes.row_fusion import fuse_rows
from tflite_gl.compiler.passes.separable_fusion import fuse_separable
from tflite_gl.compiler.passes.simplification import simplify_epilogues
from tflite_gl.errors import DelegateError
from tflite_gl.graph.statements import Graph
from tflite_gl.kernels.target import Target

PASSES = (
    fold_padding,
    remove_dead_statements,
    flatten_lists,
    batch_matmuls,
    remove_dead_statements,
    join_branches,
    roll_recurrences,
    concatenations_as_views,
    remove_dead_statements,
    # First, so that each bias and activation stays with its own convolution.
    fuse_epilogues,
    lower_concatenations,
    fuse_elementwise,
    # Again, for chains that read a result more than once, such as GELU's, now one expression.
    fuse_epilogues,
    fuse_rows,
    fuse_attention,
    fuse_groups,
    remove_dead_statements,
    # Again, for the queries of attention.
    fuse_elementwise,
    merge_duplicates,
    remove_dead_statements,
    simplify_epilogues,
    fuse_separable,
    split_attention,
    fuse_prologues,
)


def optimize(graph: Graph, target: Target) -> None:
    for rewrite in PASSES:
        rewrite(graph, target)
    _check_order(graph)


def _check_order(graph: Graph) -> None:
    """A pass that moved a read before its write would give a wrong answer, and no error."""
    unwritten = {statement.output for statement in graph.statements}
    for statement in graph.statements:
        if not unwritten.isdisjoint(statement.inputs):
            nodes = ", ".join(statement.nodes())
            raise DelegateError(f"a bug in tflite-gl has put {nodes} before one of its inputs")
        unwritten.discard(statement.output)
