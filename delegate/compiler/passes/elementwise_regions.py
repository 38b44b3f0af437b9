"""Makes one dispatch of a large region of elementwise statements that has a single result.

`fuse_elementwise` takes one statement at a time, within a budget that suits an epilogue. It stops
in the middle of a wide region, such as grid_sample's index arithmetic, where many values are live.
A dispatch of its own can afford more, and the whole region often reads just a few tensors.
"""

import heapq
from collections.abc import Collection, Mapping

from tflite_gl.compiler.passes.budget import OWN_DISPATCH, is_affordable
from tflite_gl.compiler.passes.elementwise_fusion import substituted
from tflite_gl.graph.statements import Graph, Statement
from tflite_gl.kernels.logical.expression import Expression, Read, terms
from tflite_gl.kernels.logical.operations import Elementwise
from tflite_gl.kernels.logical.tensor import Tensor
from tflite_gl.kernels.target import Target


def fuse_elementwise_regions(graph: Graph, target: Target) -> None:
    readers, outputs = graph.readers(), set(graph.outputs)
    candidates = {
        each.output: (-place, each)
        for place, each in enumerate(graph.statements)
        if isinstance(each.operation, Elementwise) and each.output not in outputs
    }
    fused: set[Statement] = set()
    for root in reversed(graph.statements):
        if root not in fused and isinstance(root.operation, Elementwise):
            expression, members = _grow(root, root.operation.expression, candidates, readers)
            if members:
                root.fuse(Elementwise(expression, root.operation.shape))
                fused.update(members)


def _grow(
    root: Statement,
    expression: Expression,
    candidates: Mapping[Tensor, tuple[int, Statement]],
    readers: Mapping[Tensor, Collection[Statement]],
) -> tuple[Expression, list[Statement]]:
    """Returns the expression of the largest affordable region, and the statements inlined in it."""
    best, members = (expression, list[Statement]()), {root: None}
    # The latest statement goes first, so that all of its readers have had their turn.
    pending = sorted(candidates[tensor] for tensor in root.inputs if tensor in candidates)
    while pending and len(terms(expression)) <= OWN_DISPATCH.terms:
        _, statement = heapq.heappop(pending)
        if statement in members or any(each not in members for each in readers[statement.output]):
            continue
        if (grown := _inlined_once(expression, statement)) is None:
            continue
        expression, members[statement] = grown, None
        for tensor in candidates.keys() & statement.inputs:
            heapq.heappush(pending, candidates[tensor])
        if is_affordable(expression, OWN_DISPATCH):
            best = expression, list(members)[1:]
    return best


def _inlined_once(root: Expression, statement: Statement) -> Expression | None:
    """Returns None if the statement is read at several positions, which would repeat its work."""
    assert isinstance(statement.operation, Elementwise)
    tensor = statement.output
    views = {t.views for t in terms(root) if isinstance(t, Read) and t.tensor is tensor}
    return substituted(root, tensor, statement.operation.expression) if len(views) == 1 else None
