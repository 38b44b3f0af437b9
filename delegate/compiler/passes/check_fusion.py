"""Fuses a run-time check, such as a gather's range check, into a neighbouring dispatch.

A check reduces a condition to one flag. If that flag lies in the download buffer, which starts as
zeros, any shader can evaluate the condition on the side and raise the flag where it holds.
"""

import math
from collections.abc import Mapping, Sequence

from tflite_gl.compiler.passes.budget import is_affordable, samplers_for
from tflite_gl.graph.statements import Graph, Statement
from tflite_gl.kernels.logical.check import Check
from tflite_gl.kernels.logical.expression import Call, Result, tensors_in, terms, trip_count
from tflite_gl.kernels.logical.functions import Function
from tflite_gl.kernels.logical.operations import Elementwise, Embedding, Gather, Reduce
from tflite_gl.kernels.logical.tensor import BOOL, INT32, Tensor
from tflite_gl.kernels.storage import Medium, Storage
from tflite_gl.kernels.target import Target

# These have an invocation for each texel of their result, and no barriers.
_HOSTS = Elementwise | Embedding | Gather
_MAX_TEXELS_PER_INVOCATION = 16
# The host is usually the next statement. The limit keeps the search linear in a graph's size.
_MAX_DISTANCE = 32


def fuse_checks(graph: Graph, storages: Mapping[Tensor, Storage], target: Target) -> None:
    """Moves each statement that computes a flag into an earlier statement, if one suits.

    This runs after placement, since it needs to know which tensors share their memory.
    """
    if not graph.flags or not target.has_spare_resources:
        return
    kept: list[Statement] = []
    ready_at: dict[Tensor, int] = {}
    for statement in graph.statements:
        is_flag = statement.output in graph.flags
        if is_flag and storages[statement.output].medium is Medium.DOWNLOAD_BUFFER:
            owners = (storages[tensor].owner for tensor in statement.inputs if tensor in storages)
            first = max((ready_at.get(owner, 0) for owner in owners), default=0)
            if _try_fusing(statement, kept[first : first + _MAX_DISTANCE], target):
                continue
        kept.append(statement)
        ready_at[storages[statement.output].owner] = len(kept)
    graph.statements = kept


def _try_fusing(statement: Statement, candidates: Sequence[Statement], target: Target) -> bool:
    if not (check := _check_of(statement)):
        return False
    hosts = [each for each in candidates if _can_host(each, check, target)]
    if not hosts:
        return False
    # A statement that reads the same tensors needs no further binds, nor keeps them alive longer.
    host = max(hosts, key=lambda each: len(set(each.inputs).intersection(statement.inputs)))
    host.check = check
    host.absorbed.append(statement)
    return True


def _check_of(statement: Statement) -> Check | None:
    """Returns a flag's statement as a `Check`, or None if fusion has given it another form."""
    operation = statement.operation
    if not isinstance(operation, Elementwise | Reduce):
        return None
    only_widens = all(
        isinstance(term, Result) or (isinstance(term, Call) and term.function is Function.TO_INT)
        for term in terms(statement.epilogue)
    )
    condition = operation.expression
    is_any = isinstance(operation, Elementwise) or operation.combine == "maximum"
    is_cheap = is_affordable(condition) and not trip_count(condition)
    if not (only_widens and is_any and is_cheap and condition.dtype in (BOOL, INT32)):
        return None
    return Check(condition, math.prod(operation.shape), statement.output)


def _can_host(host: Statement, check: Check, target: Target) -> bool:
    if host.check or not isinstance(host.operation, _HOSTS):
        return False
    result = host.operation.result()
    inputs = [*host.inputs, *tensors_in(check.condition)]
    roots = [*host.operation.expressions, host.epilogue, check.condition]
    return (
        check.size <= 4 * _MAX_TEXELS_PER_INVOCATION * result.rows * result.slices
        and samplers_for(inputs, roots) < target.limits.samplers
    )
