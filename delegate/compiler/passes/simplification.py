"""Brings epilogues into a canonical form, so that more layers share a program."""

from dataclasses import replace

import numpy as np

from tflite_gl.graph.statements import Graph
from tflite_gl.kernels.logical.bounds import scalar_of
from tflite_gl.kernels.logical.constants import literal
from tflite_gl.kernels.logical.expression import Call, Expression, Read, rewrite_terms, terms
from tflite_gl.kernels.logical.functions import Function
from tflite_gl.kernels.target import Target


def simplify_epilogues(graph: Graph, target: Target) -> None:
    for statement in graph.statements:
        if any(_simplified(term) is not term for term in terms(statement.epilogue)):
            statement.fuse(statement.operation, rewrite_terms(statement.epilogue, _simplified))


def _simplified(term: Expression) -> Expression:
    if not isinstance(term, Call):
        return term
    first = term.arguments[0]
    if term.function in (Function.ADD, Function.MULTIPLY) and isinstance(first, Read):
        return replace(term, arguments=term.arguments[::-1])
    if isinstance(first, Call) and term.function is first.function is Function.CLIP:
        return _as_one_clip(term, first)
    return term


def _as_one_clip(outer: Call, inner: Call) -> Call:
    """Returns one clip that equals two nested clips, or `outer` if they cannot be merged.

    Clips often nest, since even a layer with no activation clips infinities to finite values.
    """
    limits = [scalar_of(limit) for call in (outer, inner) for limit in call.arguments[1:]]
    known = [limit for limit in limits if limit is not None and not np.isnan(limit)]
    if len(known) < len(limits):
        return outer
    low, high = max(known[0::2]), min(known[1::2])
    if low > high:
        return outer
    narrowest = (Read(literal(np.asarray(limit, outer.dtype))) for limit in (low, high))
    return replace(outer, arguments=(inner.arguments[0], *narrowest))
