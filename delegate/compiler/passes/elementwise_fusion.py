"""Computes a map inside the maps and reductions that read it, and composes their views.

This one rule also fuses the chains that converters emit for GELU and layer normalization.
"""

import functools
from dataclasses import replace

from tflite_gl.compiler.passes.budget import is_affordable
from tflite_gl.graph.nodes import Graph, Step
from tflite_gl.kernels.layout import same_texels
from tflite_gl.kernels.logical.expression import Expression, Lookup, Read, replace_reads, terms
from tflite_gl.kernels.logical.tensor import Tensor
from tflite_gl.kernels.logical.views import View
from tflite_gl.kernels.ops.elementwise import Elementwise
from tflite_gl.kernels.ops.reduce import Reduce

_MOST_VIEWS = 4
_CHEAP_TERMS = 3


def fuse_elementwise(graph: Graph) -> None:
    """Goes backwards, so that a value's several readers have become one by the time it is met."""
    readers, outputs = graph.readers(), set(graph.outputs)
    kept = []
    for step in reversed(graph.steps):
        if step.output in outputs or not _inline(step, readers):
            kept.append(step)
    graph.steps = kept[::-1]


def _inline(step: Step, readers: dict[Tensor, list[Step]]) -> bool:
    """Moves a step into all of its readers, or into none."""
    if not isinstance(step.operation, Elementwise):
        return False
    expression, users = step.operation.expression, readers[step.output]
    if len(users) > 1 and not _is_cheap(expression):
        return False
    rewritten = [_rewritten(user, step.output, expression) for user in users]
    if None in rewritten:
        return False
    for user, new in zip(users, rewritten, strict=True):
        assert new is not None
        user.operation, user.epilogue = new.operation, new.epilogue
        user.absorb_sources(step)
    for tensor in step.inputs:
        others = [reader for reader in readers[tensor] if reader is not step]
        readers[tensor] = list(dict.fromkeys(others + users))
    return True


def _is_cheap(expression: Expression) -> bool:
    """Whether computing it again for each reader costs less than a store and their loads."""
    parts = terms(expression)
    whole = [t for t in parts if isinstance(t, Read) and not t.is_scalar and not _is_broadcast(t)]
    return len(parts) <= _CHEAP_TERMS and len(whole) <= 1


def _rewritten(user: Step, tensor: Tensor, definition: Expression) -> Step | None:
    operation = user.operation
    if isinstance(operation, Elementwise | Reduce):
        expression = _substituted(operation.expression, tensor, definition)
        if expression is None:
            return None
        operation = replace(operation, expression=expression)
    elif tensor in operation.inputs:
        return None
    epilogue = _substituted(user.epilogue, tensor, definition)
    return None if epilogue is None else replace(user, operation=operation, epilogue=epilogue)


def _substituted(root: Expression, tensor: Tensor, definition: Expression) -> Expression | None:
    uses = [t for t in terms(root) if isinstance(t, Read | Lookup) and t.tensor is tensor]
    if not uses:
        return root
    if not all(isinstance(use, Read) and _can_read(use, definition) for use in uses):
        return None

    @functools.cache
    def seen_through(views: tuple[View, ...], fill: float) -> Expression:
        return replace_reads(definition, lambda inner: _composed(views, fill, inner))

    result = replace_reads(
        root, lambda r: seen_through(r.views, r.fill) if r.tensor is tensor else r
    )
    return result if is_affordable(result) else None


def _can_read(use: Read, definition: Expression) -> bool:
    reads = [term for term in terms(definition) if isinstance(term, Read)]
    if any(len(use.views) + len(read.views) > _MOST_VIEWS for read in reads):
        return False
    if isinstance(definition, Read):
        # A change of layout costs four fetches a texel, which a broadcast would repeat.
        free = not definition.views and same_texels(definition.tensor, use.tensor)
        one_fill = not (use.padded and definition.padded) or use.fill == definition.fill
        return one_fill and (free or not _is_broadcast(use) or definition.is_scalar)
    # Padding would get the function of the fill, and a broadcast would repeat the work.
    return not use.padded and not _is_broadcast(use)


def _is_broadcast(read: Read) -> bool:
    return any(axis.stride == 0 and axis.size > 1 for view in read.views for axis in view.axes)


def _composed(views: tuple[View, ...], fill: float, inner: Read) -> Read:
    if not views:
        return inner
    return Read(inner.tensor, views + inner.views, inner.fill if inner.padded else fill)
