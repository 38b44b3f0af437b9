"""How large a fused expression may grow."""

from collections.abc import Iterable
from typing import TypeGuard

from tflite_gl.graph.statements import Statement
from tflite_gl.kernels.logical.expression import Expression, Lookup, Read, terms, trip_count
from tflite_gl.kernels.logical.tensor import Tensor
from tflite_gl.kernels.target import Limits

# A reduction has two expressions, and OpenGL ES guarantees 16 samplers.
_MAX_TENSORS = 7
# These two keep compile times short.
_MAX_FETCHES, _MAX_TERMS = 12, 96
# A kernel may evaluate it hundreds of times, and a shader's loops have a limit in all.
_MAX_TRIP_COUNT = 128


def is_affordable(expression: Expression) -> bool:
    parts = terms(expression)
    fetches = list(filter(_is_fetch, parts))
    tensors = {term.tensor for term in fetches}
    return (
        len(tensors) <= _MAX_TENSORS
        and len(fetches) <= _MAX_FETCHES
        and len(parts) <= _MAX_TERMS
        and trip_count(expression) <= _MAX_TRIP_COUNT
    )


def fits_one_shader(statement: Statement) -> bool:
    """For a statement with several expressions."""
    roots = [*statement.operation.expressions, statement.epilogue]
    return samplers_for(statement.inputs, roots) < Limits().samplers


def samplers_for(inputs: Iterable[Tensor], roots: Iterable[Expression]) -> int:
    """One for each input, but for those that the expressions get as uniforms alone."""
    reads = [term for root in roots for term in terms(root) if isinstance(term, Read | Lookup)]
    uniforms = {read.tensor for read in reads} - {read.tensor for read in reads if _is_fetch(read)}
    return len(set(inputs) - uniforms)


def _is_fetch(term: Expression) -> TypeGuard[Read | Lookup]:
    return isinstance(term, Lookup) or (isinstance(term, Read) and not term.is_scalar)
