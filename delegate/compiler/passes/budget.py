"""Limits the size of a fused expression."""

from collections.abc import Iterable
from typing import NamedTuple, TypeGuard

from tflite_gl.graph.statements import Statement
from tflite_gl.kernels.logical.expression import (
    Expression,
    Lookup,
    Read,
    register_pressure,
    terms,
    trip_count,
)
from tflite_gl.kernels.logical.tensor import Tensor
from tflite_gl.kernels.target import Limits


class Budget(NamedTuple):
    tensors: int
    fetches: int
    terms: int


# A reduction has two expressions, and OpenGL ES guarantees 16 samplers. The limits on fetches and
# terms keep compile times short, since a kernel may hold many copies of an expression.
PART_OF_A_KERNEL = Budget(tensors=7, fetches=12, terms=96)
OWN_DISPATCH = Budget(tensors=14, fetches=32, terms=512)
# A kernel may evaluate an expression hundreds of times, and a shader's loops have a total limit.
_MAX_TRIP_COUNT = 128
# A large expression can be evaluated one lane at a time. Each live value then takes one register,
# and the smallest GPUs have 64.
_MAX_LIVE_VALUES = 40


def is_affordable(expression: Expression, budget: Budget = PART_OF_A_KERNEL) -> bool:
    """Whether an expression is within the limits on fusion into one shader.

    `budget` limits its terms, fetches and tensors. Loop trips and live values have fixed limits.
    """
    parts = terms(expression)
    fetches, is_short = list(filter(_is_fetch, parts)), len(parts) <= PART_OF_A_KERNEL.terms
    return (
        len(parts) <= budget.terms
        and len(fetches) <= budget.fetches
        and len({term.tensor for term in fetches}) <= budget.tensors
        and trip_count(expression) <= _MAX_TRIP_COUNT
        and (is_short or register_pressure(expression) <= _MAX_LIVE_VALUES)
    )


def fits_one_shader(statement: Statement) -> bool:
    """Whether a statement needs fewer samplers than OpenGL ES guarantees for one shader."""
    roots = [*statement.operation.expressions, statement.epilogue]
    return samplers_for(statement.inputs, roots) < Limits().samplers


def samplers_for(inputs: Iterable[Tensor], roots: Iterable[Expression]) -> int:
    """Counts the inputs that need a sampler. Scalars that are passed as uniforms need none."""
    reads = [term for root in roots for term in terms(root) if isinstance(term, Read | Lookup)]
    uniforms = {read.tensor for read in reads} - {read.tensor for read in reads if _is_fetch(read)}
    return len(set(inputs) - uniforms)


def _is_fetch(term: Expression) -> TypeGuard[Read | Lookup]:
    return isinstance(term, Lookup) or (isinstance(term, Read) and not term.is_scalar)
