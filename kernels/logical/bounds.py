"""Computes upper bounds on the absolute values of expressions."""

import math
from collections.abc import Callable

import numpy as np

from tflite_gl.kernels.logical.constants import largest_of
from tflite_gl.kernels.logical.expression import Call, Expression, Lookup, Read, terms
from tflite_gl.kernels.logical.functions import Function
from tflite_gl.kernels.logical.tensor import Tensor

_LARGEST_FLOAT = float(np.finfo(np.float32).max)
# Each rule bounds a function's result, given the bounds of its arguments. A function with no rule
# is unbounded.
_RULES: dict[Function, Callable[..., float]] = {
    **dict.fromkeys(
        (Function.TO_FLOAT, Function.TO_INT, Function.NEGATE, Function.ABS, Function.HARD_SWISH),
        lambda a: a,
    ),
    **dict.fromkeys(
        (Function.LOGISTIC, Function.HYPERBOLIC_TANGENT, Function.NORMAL_CDF), lambda _: 1
    ),
    **dict.fromkeys((Function.ADD, Function.SUBTRACT), lambda a, b: a + b),
    **dict.fromkeys((Function.MINIMUM, Function.MAXIMUM), max),
    Function.MULTIPLY: lambda a, b: a * b,
    Function.LEAK: lambda a, slope: a * max(slope, 1),
    Function.WHERE: lambda _, a, b: max(a, b),
}


def is_bounded(function: Function) -> bool:
    """Whether a function keeps finite arguments finite, and does not amplify small errors."""
    return function in _RULES or function is Function.CLIP


def magnitude(
    root: Expression, of_tensor: Callable[[Tensor], float], of_result: float = math.inf
) -> float:
    """Returns an upper bound on the absolute value of an expression.

    `of_tensor` returns the bound for a tensor that is not constant. `of_result` is the bound for
    `Result` terms, the values that the kernel itself computes.
    """
    bounds: dict[Expression, float] = {}
    for term in terms(root):
        if isinstance(term, Read | Lookup):
            constant = term.tensor.constant
            bound = constant.magnitude if constant else of_tensor(term.tensor)
            if isinstance(term, Read) and term.padded:
                bound = max(bound, abs(term.fill or 0))
        elif isinstance(term, Call):
            bound = _of_call(term, [bounds[argument] for argument in term.arguments])
        else:
            bound = of_result
        bounds[term] = min(largest_of(term.dtype), bound)  # in this order, min ignores a NaN bound
    return bounds[root]


def _of_call(call: Call, arguments: list[float]) -> float:
    if call.function is Function.CLIP:
        low, high = (scalar_of(limit) for limit in call.arguments[1:])
        keeps_zero = low is not None and high is not None and low <= 0 <= high
        return min(max(arguments[1:]), arguments[0] if keeps_zero else math.inf)
    return _RULES[call.function](*arguments) if call.function in _RULES else math.inf


def scalar_of(term: Expression) -> float | None:
    """Returns a term's value if it is one constant number, and otherwise None."""
    if isinstance(term, Read) and term.is_scalar and term.tensor.constant:
        number: float = term.tensor.constant.values().item()
        return number
    return None


def unclipped(term: Expression) -> Expression:
    """Returns a term without its outer clip, if that clip's range is all finite float32 values.

    Every op that has no fused activation ends in such a clip.
    """
    if isinstance(term, Call) and term.function is Function.CLIP:
        limits = [scalar_of(limit) for limit in term.arguments[1:]]
        if limits == [-_LARGEST_FLOAT, _LARGEST_FLOAT]:
            return term.arguments[0]
    return term
