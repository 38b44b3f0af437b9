"""Recognizes a softmax, and the mask in its scores."""

from typing import NamedTuple

import numpy as np

from tflite_gl.graph.statements import Statement
from tflite_gl.kernels.logical.bounds import scalar_of, unclipped
from tflite_gl.kernels.logical.constants import literal
from tflite_gl.kernels.logical.expression import Call, Expression, Read, Result, terms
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
    """What is last added to the products, or what takes the place of some."""
    zero = Read(literal(np.zeros((), FLOAT32)))
    match unclipped(scores):
        case Call(Function.ADD, arguments):
            return next((term for term in arguments if _is_given(term)), None)
        case Call(Function.WHERE, (condition, *choices)) if _is_given(condition):
            masks = (term if _is_given(term) else zero for term in choices)
            return Call(Function.WHERE, (condition, *masks), FLOAT32)
    return None


def _is_given(root: Expression) -> bool:
    return not any(isinstance(term, Result) for term in terms(root))
