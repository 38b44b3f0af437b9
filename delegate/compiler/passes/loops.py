"""Combines the matmuls and the list appends that an unrolled loop repeats in each iteration."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import replace

from tflite_gl.graph.statements import Graph, Statement, before_reshapes
from tflite_gl.kernels.logical.expression import Read
from tflite_gl.kernels.logical.operations import (
    Concatenation,
    Elementwise,
    MatMul,
    Operation,
)
from tflite_gl.kernels.logical.tensor import Tensor
from tflite_gl.kernels.logical.views import strided
from tflite_gl.kernels.target import Target

# This is one texture of the size that OpenGL ES 3.1 guarantees.
_MAX_BATCHED_TEXELS = 2048**2
_Producers = Mapping[Tensor, Statement]


def flatten_lists(graph: Graph, target: Target) -> None:
    """Flattens the nested concatenations that an unrolled loop makes as it appends to a list.

    Each iteration then writes only its new element, and does not copy the list.
    """
    producers = graph.producers()
    uses = Counter([*graph.outputs, *(t for s in graph.statements for t in s.operation.inputs)])
    spliced, statements = set[Tensor](), []
    for statement in reversed(graph.statements):
        statements.append(statement)
        outer = statement.operation
        if statement.output in spliced or not isinstance(outer, Concatenation):
            continue
        pieces, pending = [], list(outer.pieces)
        while pending:
            piece = pending.pop()
            inner = producers[piece].operation if piece in producers else None
            if isinstance(inner, Concatenation) and inner.axis == outer.axis and uses[piece] == 1:
                spliced.add(piece)
                pending += inner.pieces
            else:
                pieces.append(piece)
        flat = Concatenation(tuple(pieces[::-1]), outer.axis)
        if stacked := _stack_of_sources(flat, producers):
            statements.append(Statement.of(stacked, stacked.result(), statement.origin))
            statement.fuse(Elementwise(Read(statements[-1].output), statement.output.shape))
        elif flat != outer:
            statement.fuse(flat)
    graph.statements = statements[::-1]


def _stack_of_sources(whole: Concatenation, producers: _Producers) -> Concatenation | None:
    """Rewrites a stack of reshaped tensors as a concatenation of the original tensors.

    A stack reshapes each input to add an axis of size 1. Without that reshape, each input's kernel
    can write directly into the result. Returns None if the concatenation is not such a stack.
    """
    sources = tuple(before_reshapes(piece, producers) for piece in whole.pieces)
    first = sources[0]
    is_stack = math.prod(whole.pieces[0].shape[: whole.axis]) == 1 and sources != whole.pieces
    are_alike = len(first.shape) > 1 and all(source.shape == first.shape for source in sources)
    keeps_rows = (
        first.channels == whole.pieces[0].channels and whole.axis < len(whole.pieces[0].shape) - 1
    )
    return Concatenation(sources, 0) if is_stack and are_alike and keeps_rows else None


def batch_matmuls(graph: Graph, target: Target) -> None:
    """Merges an unrolled loop's matmuls on successive parts of a sequence into one matmul."""
    producers = graph.producers()
    groups = defaultdict[tuple[Tensor, Hashable], dict[Statement, int]](dict)
    for statement in graph.statements:
        product = statement.operation
        if isinstance(product, MatMul) and product.weights.constant:
            sequence, offset = _part_of(product.source, producers)
            if sequence.size > product.source.size:
                groups[sequence, _all_but_source(product)][statement] = offset
    # The matmul goes right after its sequence, so the first iteration stays like the others.
    after = defaultdict[Statement | None, list[Statement]](list)
    for (sequence, _), offsets in groups.items():
        after[producers.get(sequence)] += _batched(sequence, offsets)
    ordered = (new for old in graph.statements for new in (old, *after.get(old, ())))
    graph.statements = [*after[None], *ordered]


def _batched(sequence: Tensor, offsets: Mapping[Statement, int]) -> list[Statement]:
    """Returns the statements that multiply an entire sequence in one matmul.

    Each iteration's matmul is rewritten as a slice of the result. The list is empty if the
    iterations do not cover the sequence exactly, or if the result would be too large.
    """
    first = next(iter(offsets))
    product = first.operation
    assert isinstance(product, MatMul)
    part, depth = product.source, product.source.channels
    rows = Tensor((1, sequence.size // depth, depth), sequence.dtype)
    whole = replace(product, source=rows)
    sums = whole.result()
    is_tiled = sorted(offsets.values()) == list(range(0, sequence.size, part.size))
    is_tiled = is_tiled and sequence.size % part.size == 0 and part.shape[0] == 1
    if not is_tiled or max(rows.texels, sums.texels) > _MAX_BATCHED_TEXELS:
        return []
    for statement, offset in offsets.items():
        own = strided([statement.output.size], [1], offset // depth * sums.channels)
        statement.fuse(Elementwise(Read(sums, (own,)), statement.output.shape))
    operations: dict[Tensor, Operation] = {
        rows: Elementwise(Read(sequence), rows.shape),
        sums: whole,
    }
    return [Statement.of(operation, made, first.origin) for made, operation in operations.items()]


def _all_but_source(product: MatMul) -> Hashable:
    constants = (
        t and (t.shape, t.constant and t.constant.key)
        for t in (product.weights, product.block_scales)
    )
    return product.source.shape, product.zero_point, *constants


def _part_of(tensor: Tensor, producers: _Producers) -> tuple[Tensor, int]:
    """Returns the tensor of which `tensor` is a contiguous slice, and the slice's offset.

    If `tensor` is no such slice, returns its source before any reshapes, and 0.
    """
    tensor = before_reshapes(tensor, producers)
    read = producers[tensor].copied if tensor in producers else None
    if read and len(read.views) == 1 and read.views[0].is_run:
        return before_reshapes(read.tensor, producers), read.views[0].offset
    return tensor, 0
