"""How far from zero an expression's values can be."""

import math
from collections.abc import Callable

import numpy as np

from tflite_gl.kernels.logical.constants import largest_of
from tflite_gl.kernels.logical.expression import Call, Expression, Lookup, Read, terms
from tflite_gl.kernels.logical.functions import Function
from tflite_gl.kernels.logical.tensor import Tensor

_LARGEST_FLOAT = float(np.finfo(np.float32).max)
# From the bounds of a function's arguments to that of its result. The rest are unbounded.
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
    """Whether finite arguments give a finite result, which they move only as much as they move."""
    return function in _RULES or function is Function.CLIP


def magnitude(
    root: Expression, of_tensor: Callable[[Tensor], float], of_result: float = math.inf
) -> float:
    """`of_tensor` bounds the tensors that are not constant."""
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
        bounds[term] = min(largest_of(term.dtype), bound)  # in this order, a NaN loses
    return bounds[root]


def _of_call(call: Call, arguments: list[float]) -> float:
    if call.function is Function.CLIP:
        low, high = (scalar_of(limit) for limit in call.arguments[1:])
        keeps_zero = low is not None and high is not None and low <= 0 <= high
        return min(max(arguments[1:]), arguments[0] if keeps_zero else math.inf)
    return _RULES[call.function](*arguments) if call.function in _RULES else math.inf


def scalar_of(term: Expression) -> float | None:
    """A term's value, if that is one known number."""
    if isinstance(term, Read) and term.is_scalar and term.tensor.constant:
        number: float = term.tensor.constant.values().item()
        return number
    return None


def unclipped(term: Expression) -> Expression:
    """Without the clip to all finite floats, which ends an op that has no activation."""
    if isinstance(term, Call) and term.function is Function.CLIP:
        limits = [scalar_of(limit) for limit in term.arguments[1:]]
        if limits == [-_LARGEST_FLOAT, _LARGEST_FLOAT]:
            return term.arguments[0]
    return term
