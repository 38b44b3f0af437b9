"""Recognizes a softmax, and the mask in its scores."""

from typing import NamedTuple

import numpy as np

from tflite_gl.graph.statements import Statement
from tflite_gl.kernels.logical.bounds import scalar_of, unclipped
from tflite_gl.kernels.logical.constants import literal
from tflite_gl.kernels.logical.expression import (
    Call,
    Expression,
    Lookup,
    Read,
    Result,
    can_evaluate,
    evaluate,
    rewrite_terms,
    terms,
)
from tflite_gl.kernels.logical.functions import Function
from tflite_gl.kernels.logical.normalization import Normalization, RowStatistic
from tflite_gl.kernels.logical.tensor import FLOAT32, Tensor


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
            expression=Call(Function.DIVIDE, (weight, divisor)),
            shape=(_, length),
        ), Result() if divisor is total:
            beta = _beta_of(weight, scores, peak)
            if beta and 0 < beta < np.inf and beta == _beta_of(summed, scores, peak):
                return Softmax(scores, length, beta)
    return None


def _beta_of(weight: Expression, scores: Tensor, peak: Result) -> float | None:
    """For exp((scores - peak) × beta)."""
    match weight:
        case Call(
            Function.EXPONENTIAL,
            (Call(Function.MULTIPLY, (Call(Function.SUBTRACT, (Read(tensor, ()), taken)), beta)),),
        ) if tensor is scores and taken is peak:
            return scalar_of(beta)
    return None


def mask_in(scores: Expression) -> Expression | None:
    """The sum of all the masks in the scores, which is what a product of zero would score.

    None where there is no mask, or where a tensor enters the scores in any other way.
    """
    if not _is_masked_product(scores) or not _has_tensors(scores):
        return None
    zero = Read(literal(np.zeros((), FLOAT32)))
    return rewrite_terms(scores, lambda term: _without_product(term, zero))


def _is_masked_product(term: Expression) -> bool:
    """Whether it stays near its value for a product of zero, on the scale of a mask."""
    if not _has_product(term) or not _has_tensors(term):
        return True
    match unclipped(term):
        case Call(Function.ADD | Function.SUBTRACT | Function.MAXIMUM | Function.MINIMUM, parts):
            return all(map(_is_masked_product, parts))
        case Call(Function.FIRST_IF_GREATER | Function.FIRST_IF_LESS | Function.CLIP, parts):
            return all(map(_is_masked_product, parts))
        case Call(Function.TO_FLOAT, (converted,)):
            return _is_masked_product(converted)
        case Call(Function.WHERE, (condition, *choices)):
            return not _has_product(condition) and all(map(_is_masked_product, choices))
        case Call(Function.MULTIPLY, (a, b)) if scalar_of(a) is not None:
            return _is_masked_product(b)
        case Call(Function.MULTIPLY | Function.DIVIDE_EXACTLY, (a, b)):
            return scalar_of(b) is not None and _is_masked_product(a)
    return False


def _without_product(term: Expression, zero: Read) -> Expression:
    """Folds the scale and the soft cap, so that scanning the mask does not compute them."""
    if isinstance(term, Result):
        return zero
    if isinstance(term, Call) and not _has_tensors(term):
        if term.function is Function.HYPERBOLIC_TANGENT and scalar_of(term.arguments[0]) == 0:
            return term.arguments[0]
        if can_evaluate(term):
            return Read(literal(evaluate(term, 1).reshape(())))
    return term


def _has_tensors(root: Expression) -> bool:
    fetches = (term for term in terms(root) if isinstance(term, Read | Lookup))
    return any(isinstance(term, Lookup) or not term.is_scalar for term in fetches)


def _has_product(root: Expression) -> bool:
    return any(isinstance(term, Result) for term in terms(root))
