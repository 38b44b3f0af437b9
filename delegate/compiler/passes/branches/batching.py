"""Batches many small, independent statements of the same kind into one statement.

A model with a tiny network for each feature, such as a lattice model, would otherwise spend a
dispatch on every few numbers. The groups are found by agenda-based batching (Neubig, Goldberg and
Dyer, 2017): among the statements whose inputs are ready, take all those of the kind with the least
mean depth in the graph.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from statistics import fmean

from tflite_gl.compiler.passes.branches.stacking import Stacker, identity_of
from tflite_gl.graph.statements import Graph, Statement
from tflite_gl.kernels.logical.expression import Lookup, Read, structure_of
from tflite_gl.kernels.logical.operations import Concatenation, Elementwise, MatMul, Reduce
from tflite_gl.kernels.logical.tensor import Tensor
from tflite_gl.kernels.target import Target

# Elementwise statements fuse anyway, so a graph gains only if it has this many like kernels.
_MIN_KERNELS = 8
# Gathering the inputs of a smaller group would cost as many dispatches as batching it saves.
_MIN_GROUP = 4
# A larger statement keeps a GPU busy by itself.
_MAX_TEXELS = 2**12
# With both limits, a batch and the pool of its inputs fit the smallest device.
_MAX_GROUP = 2**9
# The number of the statements that are never batched. They go first, as soon as they are ready.
_UNBATCHED = -1


def batch_branches(graph: Graph, target: Target) -> None:
    if not _has_like_kernels(graph):
        return
    stacker = Stacker(graph)
    for group in _independent_groups(graph):
        if len(group) >= _MIN_GROUP:
            stacker.stack(group)
    graph.statements = _in_dependency_order(graph.statements, stacker.added)


def _has_like_kernels(graph: Graph) -> bool:
    """Returns whether the graph has many similar matmuls or reductions at the same depth."""
    depths, counts = defaultdict[Tensor, int](int), Counter[Hashable]()
    for statement in graph.statements:
        depth = max(map(depths.__getitem__, statement.inputs), default=0)
        if not isinstance(statement.operation, Elementwise | Concatenation):
            depth += 1
            if kind := _kind_of(statement):
                counts[kind, depth] += 1
        depths[statement.output] = depth
    return max(counts.values(), default=0) >= _MIN_KERNELS


def _kind_of(statement: Statement) -> Hashable:
    """Returns a key that is equal for statements that can be batched together.

    Returns None for a statement that can never be batched.
    """
    operation = statement.operation
    if any(each.texels > _MAX_TEXELS for each in (statement.output, *statement.inputs)):
        return None
    if (read := statement.copied) and not read.padded:
        return None  # its readers look through it
    if isinstance(operation, Elementwise | Reduce):
        how = (operation.axis, operation.combine) if isinstance(operation, Reduce) else None
        return operation.shape, how, structure_of(operation.expression, _describe_fetch)
    if isinstance(operation, Concatenation):
        return operation.axis, *map(_describe, operation.pieces)
    if isinstance(operation, MatMul) and operation.block_scales is None:
        return _describe(operation.source), _describe(operation.weights), operation.zero_point
    return None


def _describe(tensor: Tensor) -> Hashable:
    return tensor.shape, tensor.dtype, tensor.constant and (tensor.constant.narrow_bits,)


def _describe_fetch(fetch: Read | Lookup) -> Hashable:
    if isinstance(fetch, Lookup):
        return identity_of(fetch.tensor)
    return _describe(fetch.tensor), fetch.views, fetch.fill_bits


def _independent_groups(graph: Graph) -> Iterator[list[Statement]]:
    """Yields groups of independent statements of the same kind, in dependency order."""
    producers, readers = graph.producers(), graph.readers()
    kinds = _numbered_kinds(graph.statements)
    places = {statement: place for place, statement in enumerate(graph.statements)}
    missing = {each: sum(t in producers for t in each.inputs) for each in graph.statements}
    ready = defaultdict[int, list[Statement]](list)
    for statement in graph.statements:
        if not missing[statement]:
            ready[kinds[statement]].append(statement)
    while ready:
        kind = min(ready)
        group = sorted(ready.pop(kind), key=places.__getitem__)
        if kind != _UNBATCHED:
            yield from (group[at : at + _MAX_GROUP] for at in range(0, len(group), _MAX_GROUP))
        for reader in (each for statement in group for each in readers[statement.output]):
            missing[reader] -= 1
            if not missing[reader]:
                ready[kinds[reader]].append(reader)


def _numbered_kinds(statements: Sequence[Statement]) -> Mapping[Statement, int]:
    """Maps each statement to the rank of its kind, ordered by the kinds' mean depth in the graph.

    Deeper kinds are batched later, when more of their statements are ready.
    """
    depths, members = defaultdict[Tensor, int](int), defaultdict[Hashable, list[Statement]](list)
    seen = Counter[Hashable]()
    for statement in statements:
        depths[statement.output] = 1 + max(map(depths.__getitem__, statement.inputs), default=0)
        # One node's like statements stay apart. A softmax fuses only if its two exponentials do.
        kind = _kind_of(statement)
        seen[statement.origin.node, kind] += 1
        members[kind and (kind, seen[statement.origin.node, kind])].append(statement)
    numbers = dict.fromkeys(members.pop(None, ()), _UNBATCHED)
    by_depth = sorted(members.values(), key=lambda kind: fmean(depths[s.output] for s in kind))
    return numbers | {each: number for number, kind in enumerate(by_depth) for each in kind}


def _in_dependency_order(old: Sequence[Statement], added: Sequence[Statement]) -> list[Statement]:
    """Returns the old and the added statements in an order in which they can run.

    The old order is kept, except that a statement is moved ahead of its first reader if necessary.
    """
    waiting = {statement.output: statement for statement in (*old, *added)}
    ordered, pending = [], list(reversed(old))
    while pending:
        statement = pending.pop()
        if earlier := [waiting[tensor] for tensor in statement.inputs if tensor in waiting]:
            pending += [statement, *reversed(earlier)]
        elif waiting.pop(statement.output, None):
            ordered.append(statement)
    return ordered
