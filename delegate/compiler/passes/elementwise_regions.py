"""Fuses a large connected region of elementwise statements with one result into one dispatch.

`fuse_elementwise` inlines one statement at a time, within size limits that suit an epilogue. It
stops in the middle of a wide region, such as grid_sample's index arithmetic, and each value that is
live there costs a dispatch. A standalone elementwise shader has higher limits, and the entire
region often reads just a few tensors. The regions are subtrees of the graph's post-dominator tree.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

from tflite_gl.compiler.passes.budget import OWN_DISPATCH, PART_OF_A_KERNEL, is_affordable
from tflite_gl.compiler.passes.elementwise_fusion import substituted
from tflite_gl.graph.statements import Graph, Statement
from tflite_gl.kernels.logical.expression import Expression, Read, reads_of, terms
from tflite_gl.kernels.logical.operations import Elementwise
from tflite_gl.kernels.logical.tensor import Tensor
from tflite_gl.kernels.target import Target

_Readers = Mapping[Tensor, Collection[Statement]]
_Expressions = Mapping[Statement, Expression]


def fuse_elementwise_regions(graph: Graph, target: Target) -> None:
    expressions = {
        each: each.operation.expression
        for each in graph.statements
        if isinstance(each.operation, Elementwise)
    }
    parents = _post_dominators(expressions, graph.readers(), set(graph.outputs))
    for root, *members in _large_regions(expressions, parents):
        if expression := _inlined(root, members, expressions):
            root.fuse(Elementwise(expression, root.output.shape))


def _post_dominators(
    expressions: _Expressions, readers: _Readers, outputs: Collection[Tensor]
) -> dict[Statement, Statement]:
    """Maps each statement to its immediate post-dominator, if it has one.

    That is the nearest statement through which all uses of its value flow.
    """
    places = {statement: place for place, statement in enumerate(expressions)}
    parents: dict[Statement, Statement] = {}

    def common(users: Collection[Statement]) -> Statement | None:
        a: Statement | None = next(iter(users))
        b: Statement | None
        for b in users:
            while a and b and a is not b:
                a, b = (parents.get(a), b) if places[a] < places[b] else (a, parents.get(b))
            a = a and b
        return a

    for statement in reversed(list(expressions)):
        tensor, users = statement.output, readers[statement.output]
        if tensor in outputs or not all(user in expressions for user in users):
            continue
        # Inlining through a view could repeat the work, or do it for padding too.
        uses = (use for user in users for use in reads_of(tensor, expressions[user]))
        can_inline = all(isinstance(use, Read) and not use.views for use in uses)
        if can_inline and (parent := common(users)):
            parents[statement] = parent
    return parents


def _large_regions(
    expressions: _Expressions, parents: Mapping[Statement, Statement]
) -> Iterator[list[Statement]]:
    """Splits a tree of elementwise statements into regions that each fit in one dispatch.

    Returns only the large regions. Each lists its statements in reverse order, with its root first.
    """
    children, sizes = defaultdict[Statement, list[Statement]](list), dict[Statement, int]()
    for statement, expression in expressions.items():
        own = sum(not isinstance(t, Read) or bool(t.tensor.constant) for t in terms(expression))
        kept = children[statement] = sorted(children[statement], key=sizes.__getitem__)
        sizes[statement] = own + sum(map(sizes.__getitem__, kept))
        while kept and sizes[statement] > OWN_DISPATCH.terms - OWN_DISPATCH.fetches:
            sizes[statement] -= sizes[kept.pop()]
        if statement in parents:
            children[parents[statement]].append(statement)
    roots, regions = dict[Statement, Statement](), defaultdict[Statement, list[Statement]](list)
    for statement in reversed(list(expressions)):
        root = roots.get(statement, statement)
        roots |= dict.fromkeys(children[statement], root)
        regions[root].append(statement)
    return (region for root, region in regions.items() if sizes[root] > PART_OF_A_KERNEL.terms // 2)


def _inlined(
    root: Statement, members: Sequence[Statement], expressions: _Expressions
) -> Expression | None:
    """Returns the root statement's expression, with as much of its region inlined as fits.

    Returns None if nothing would be gained over `fuse_elementwise`.
    """
    expression, best, is_too_large = expressions[root], None, False
    for member in members:
        if (grown := substituted(expression, member.output, expressions[member])) is None:
            break
        expression = grown
        # Within the smaller budget, `fuse_elementwise` does the same, and may go on into a kernel.
        is_too_large = is_too_large or not is_affordable(expression)
        if is_too_large and is_affordable(expression, OWN_DISPATCH):
            best = expression
    return best
