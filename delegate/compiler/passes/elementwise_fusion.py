"""Inlines an elementwise op into the expressions that read it, and composes their views.

This one rule also fuses the chains that converters emit for GELU and for rotary embeddings.
"""

from collections import Counter
from dataclasses import replace
from typing import Any, cast

from tflite_gl.compiler.passes.budget import OWN_DISPATCH, fits_one_shader, is_affordable
from tflite_gl.graph.statements import Graph, Statement
from tflite_gl.kernels.logical.expression import (
    Expression,
    Read,
    reads_of,
    replace_reads,
    tensors_in,
    terms,
    trip_count,
)
from tflite_gl.kernels.logical.normalization import Normalization
from tflite_gl.kernels.logical.operations import Elementwise, Operation
from tflite_gl.kernels.logical.tensor import Tensor, same_texels
from tflite_gl.kernels.target import Target

_MAX_VIEWS = 4
_CHEAP_TERMS = 3
# Without this limit, each of many outputs along one chain would recompute the chain up to it.
_MAX_RECOMPUTED = 8
# A piece of a concatenation is computed at every index, and discarded at most of them.
_MAX_TERMS_OF_PIECE = 16


def fuse_elementwise(graph: Graph, target: Target) -> None:
    """Inlines elementwise ops, from last to first, so that a value's readers are merged first."""
    readers, outputs = graph.readers(), set(graph.outputs)
    recomputed = Counter[Statement]()
    for statement in reversed(graph.statements):
        if statement.output not in outputs:
            _inline(statement, readers, recomputed, graph.flags)


def _inline(
    statement: Statement,
    readers: dict[Tensor, dict[Statement, None]],
    recomputed: Counter[Statement],
    flags: set[Tensor],
) -> None:
    """Inlines an elementwise statement into all of its readers, if every one of them allows it.

    `recomputed` counts, for each reader, the inlined expressions that other readers compute too.
    """
    if not isinstance(statement.operation, Elementwise):
        return
    expression, users = statement.operation.expression, readers[statement.output]
    # A range check may compute its indices again, so that the gather need not read stored ones.
    is_shared = len(users) - any(user.output in flags for user in users) > 1
    if is_shared and not _is_cheap(expression):
        return
    is_repeated = is_shared and not isinstance(expression, Read)
    if is_repeated and any(recomputed[user] >= _MAX_RECOMPUTED for user in users):
        return
    rewritten = {}
    for user in users:
        if (parts := _rewritten(user, statement.output, expression)) is None:
            return
        rewritten[user] = parts
    for user, parts in rewritten.items():
        user.fuse(*parts)
        recomputed[user] += is_repeated
    for tensor in statement.inputs:
        del readers[tensor][statement]
        readers[tensor] |= users


def _is_cheap(expression: Expression) -> bool:
    """Whether recomputing an expression for each reader costs less than storing and loading it."""
    parts = terms(expression)
    whole = [t for t in parts if isinstance(t, Read) and not t.is_scalar and not _is_broadcast(t)]
    return len(parts) <= _CHEAP_TERMS and len(whole) <= 1


def _rewritten(
    user: Statement, tensor: Tensor, definition: Expression
) -> tuple[Operation, Expression] | None:
    """Returns a reader's operation and epilogue with a tensor's definition inlined.

    Returns None if the definition cannot be inlined there.
    """
    operation = user.operation
    is_in_rows = isinstance(operation, Normalization) and tensor in operation.inputs
    if is_in_rows or tensor in operation.whole_inputs:
        return None
    fields = {"epilogue": user.epilogue, **operation.expression_fields}
    new: dict[str, Any] = {
        name: substituted(root, tensor, definition) for name, root in fields.items()
    }
    if not all(root and _may_grow(operation, fields[name], root) for name, root in new.items()):
        return None
    epilogue = new.pop("epilogue")
    operation = replace(cast(Any, operation), **new) if new else operation
    fits = len(fields) <= 2 or fits_one_shader(
        replace(user, operation=operation, epilogue=epilogue)
    )
    return (operation, epilogue) if fits else None


def _may_grow(user: Operation, old: Expression, new: Expression) -> bool:
    if new is old or is_affordable(new):
        return True
    # A fused region is already over that budget, and has a dispatch of its own.
    is_region = isinstance(user, Elementwise) and not is_affordable(old)
    return is_region and is_affordable(new, OWN_DISPATCH)


def substituted(root: Expression, tensor: Tensor, definition: Expression) -> Expression | None:
    """Returns an expression with each read of `tensor` replaced by `definition`.

    Returns None if any of the reads cannot be replaced.
    """
    if tensor not in tensors_in(root):
        return root
    inlined: dict[object, Expression] = {}
    for use in reads_of(tensor, root):
        if not isinstance(use, Read) or not _can_substitute(use, definition):
            return None
        if (use.views, use.fill_bits) not in inlined:
            inlined[use.views, use.fill_bits] = seen_through(use, definition)
    new_terms = (term for each in inlined.values() for term in terms(each))
    if any(isinstance(term, Read) and len(term.views) > _MAX_VIEWS for term in new_terms):
        return None
    return replace_reads(root, lambda r: inlined[r.views, r.fill_bits] if r.tensor is tensor else r)


def _can_substitute(use: Read, definition: Expression) -> bool:
    """Whether a tensor's definition can take the place of one read of it, at no extra cost."""
    if isinstance(definition, Read):
        # A change of layout costs four fetches a texel, which a broadcast would repeat.
        free = (
            same_texels(definition.tensor, use.tensor)
            if not definition.views
            else (
                definition.tensor.channels == use.tensor.channels > 1
                and all(view.in_units(use.tensor.channels) for view in definition.views)
            )
        )
        fills = {read.fill_bits for read in (use, definition) if read.padded} - {None}
        return len(fills) <= 1 and (free or not _is_broadcast(use) or definition.is_scalar)
    if _is_broadcast(use):
        return False  # it would repeat the work
    is_light = len(terms(definition)) <= _MAX_TERMS_OF_PIECE and not trip_count(definition)
    # If the padding's value is used, inlining would wrongly apply the function to the fill.
    return not use.padded or (use.fill is None and is_light)


def _is_broadcast(read: Read) -> bool:
    return any(axis.stride == 0 and axis.size > 1 for view in read.views for axis in view.axes)


def seen_through(use: Read, definition: Expression) -> Expression:
    """Returns the expression that replaces the read `use` when its tensor is inlined.

    This is the tensor's `definition`, with the views of `use` composed into each of its reads.
    """
    if not use.views:
        return definition
    outer_fill = use.fill if use.padded else None

    def composed(inner: Read) -> Read:
        if inner.is_scalar and outer_fill is None:
            return inner
        views = use.views + inner.views
        if inner.views and (joined := use.views[-1].then(inner.views[0])):
            views = (*use.views[:-1], joined, *inner.views[1:])
        if len(views) == 1 and views[0].is_identity(inner.tensor.size):
            views = ()
        return Read(
            inner.tensor, views, inner.fill if inner.padded and outer_fill is None else outer_fill
        )

    return replace_reads(definition, composed)
