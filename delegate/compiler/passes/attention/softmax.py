"""Recognizes a softmax, and the mask in its scores."""

import functools
import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tflite_gl.graph.statements import Statement
from tflite_gl.kernels.logical.bounds import magnitude, scalar_of, unclipped
from tflite_gl.kernels.logical.constants import literal
from tflite_gl.kernels.logical.expression import (
    Call,
    Expression,
    Lookup,
    Read,
    Result,
    terms,
)
from tflite_gl.kernels.logical.functions import Function
from tflite_gl.kernels.logical.normalization import Normalization, RowStatistic
from tflite_gl.kernels.logical.tensor import FLOAT32, Tensor

# A bound is widened by this factor, which covers a shader's rounding in float16 too.
_ROUNDING_MARGIN = 1.01


class Softmax(NamedTuple):
    scores: Tensor
    length: int
    beta: float


def softmax_of(statement: Statement) -> Softmax | None:
    match statement.operation, statement.epilogue:
        case Normalization(
            statistics=(
                RowStatistic(peak, "maximum", Read(scores, ()), Result(name="result")),
                RowStatistic(total, "add", Call() as summed, Result(name="result")),
            ),
            expression=expression,
            shape=(_, length),
        ), Result():
            match _unrounded(expression):
                case Call(Function.DIVIDE, (weight, divisor)) if divisor is total:
                    beta = _beta_of(weight, scores, peak)
                case _:
                    return None
            if beta and 0 < beta < np.inf and beta == _beta_of(summed, scores, peak):
                return Softmax(scores, length, beta)
    return None


def _unrounded(term: Expression) -> Expression:
    """Returns a softmax's expression without the casts that round it in a float16 model.

    Fused attention keeps the extra precision.
    """
    while isinstance(term, Call) and term.function is Function.TO_FLOAT:
        term = term.arguments[0]
    return term


def _beta_of(weight: Expression, scores: Tensor, peak: Result) -> float | None:
    """Returns beta if `weight` is the expression exp((scores - peak) × beta), or else None."""
    match weight:
        case Call(
            Function.EXPONENTIAL,
            (Call(Function.MULTIPLY, (Call(Function.SUBTRACT, (Read(tensor, ()), taken)), beta)),),
        ) if tensor is scores and taken is peak:
            return scalar_of(beta)
    return None


def mask_in(scores: Expression) -> Expression | None:
    """Returns an expression that bounds attention scores from above using only their masks.

    The expression does not read the keys, and holds for any QKᵀ that does not overflow. Returns
    None if there is no mask, or if a tensor affects the scores in any other way.
    """
    if not _rises_with_product(scores) or not _has_tensors(scores):
        return None

    @functools.cache
    def bounded(term: Expression) -> Expression:
        if not _has_product(term):
            return term
        if isinstance(term, Call) and _has_tensors(term):
            return replace(term, arguments=tuple(map(bounded, term.arguments)))
        return _largest_value_of(term)

    return bounded(scores)


def _largest_value_of(term: Expression) -> Expression:
    """Returns a constant upper bound for a scaled or soft-capped QKᵀ that has not overflowed.

    An op that overflows gives finfo.max or infinity. The bound is less than finfo.max, so a mask of
    finfo.min outweighs it.
    """
    bound = magnitude(term, lambda _: math.inf, float(np.finfo(FLOAT32).max)) * _ROUNDING_MARGIN
    below_overflow = float(np.nextafter(np.finfo(term.dtype).max, term.dtype.type(0)))
    largest = Read(literal(np.asarray(min(below_overflow, bound), FLOAT32)))
    return largest if term.dtype == FLOAT32 else Call(Function.TO_FLOAT, (largest,), term.dtype)


def _rises_with_product(term: Expression) -> bool:
    """Returns whether a term is a non-decreasing function of the scaled, soft-capped QKᵀ."""
    if not _has_product(term):
        return True
    if not _has_tensors(term):
        return term.dtype.kind == "f"
    match unclipped(term):
        case Call(Function.ADD | Function.MAXIMUM | Function.MINIMUM | Function.TO_FLOAT, parts):
            return all(map(_rises_with_product, parts))
        case Call(Function.FIRST_IF_GREATER | Function.FIRST_IF_LESS | Function.CLIP, parts):
            return all(map(_rises_with_product, parts))
        case Call(Function.SUBTRACT, (a, b)):
            return _rises_with_product(a) and not _has_product(b)
        case Call(Function.WHERE, (condition, *choices)):
            return not _has_product(condition) and all(map(_rises_with_product, choices))
        case Call(Function.MULTIPLY, (a, b)) if (scalar_of(a) or 0) > 0:
            return _rises_with_product(b)
        case Call(Function.MULTIPLY | Function.DIVIDE_EXACTLY, (a, b)):
            return (scalar_of(b) or 0) > 0 and _rises_with_product(a)
    return False


def _has_tensors(root: Expression) -> bool:
    fetches = (term for term in terms(root) if isinstance(term, Read | Lookup))
    return any(isinstance(term, Lookup) or not term.is_scalar for term in fetches)


def _has_product(root: Expression) -> bool:
    return any(isinstance(term, Result) for term in terms(root))
