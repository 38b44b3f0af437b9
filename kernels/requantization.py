"""Gives each requantization in an expression its cheapest form that is still exact."""

import itertools
import math
import operator
from collections.abc import Callable
from dataclasses import replace
from typing import TypeGuard

import numpy as np

from tflite_gl.kernels.families import Family
from tflite_gl.kernels.logical.expression import (
    Call,
    Expression,
    Read,
    Result,
    rewrite_terms,
    terms,
)
from tflite_gl.kernels.logical.functions import Function
from tflite_gl.kernels.logical.tensor import INT32, DType

# These are the limits of `rescale_small` and `rescale_positive`, in library/fixed_point.glsl.
_SMALL, _LONGEST_SHIFT = 2**29, 30
_LONGEST_POSITIVE_SHIFT, _LARGEST_OFFSET = 21, 255
_RESCALES = (Function.RESCALE, Function.RESCALE_SMALL)
# Over a box of arguments, each of these functions has its extremes at the corners.
_FUNCTIONS: dict[Function, Callable[..., float]] = {
    Function.TO_INT: lambda a: a,
    Function.ADD: operator.add,
    Function.SUBTRACT: operator.sub,
    Function.MULTIPLY: operator.mul,
    Function.SHIFT_LEFT: lambda a, count: a * 2**count if 0 <= count < 32 else math.inf,
    Function.CLIP: lambda a, low, high: min(max(a, low), high),
    # Its two roundings move it by less than 1.
    Function.RESCALE_SMALL: lambda a, factor, shift: (
        (exact := a * factor * 2.0 ** (shift - 31)) + math.copysign(1, exact)
    ),
}

Range = tuple[float, float]
_UNBOUNDED = -math.inf, math.inf


def with_lean_requantization(
    root: Expression, family: Family, largest_result: float = math.inf
) -> Expression:
    """Returns the expression with each requantization replaced by its cheapest exact form.

    If the expression is an epilogue, `largest_result` bounds the absolute value of the kernel's
    sums.
    """
    if not any(_is_call(term, Function.RESCALE) for term in terms(root)):
        return root
    ranges: dict[Expression, Range] = {}

    def rewrite(term: Expression) -> Expression:
        # llvmpipe would compile one program for the layers with a ReLU, and one for the rest.
        if _is_call(term, Function.CLIP) and not family.compiles_slowly:
            term = _lean_relu(term, ranges, family)
        elif isinstance(term, Call):
            term = _lean_call(term, [ranges[argument] for argument in term.arguments], family)
        is_sums = isinstance(term, Result)
        found = (-largest_result, largest_result) if is_sums else _range_of(term, ranges)
        ranges[term] = found if _fits(found, term.dtype) else _range_of_type(term.dtype)
        return term

    return rewrite_terms(root, rewrite)


def _lean_call(call: Call, arguments: list[Range], family: Family) -> Expression:
    # Shaders hold all narrow integers as int32, so a cast that wraps nothing does nothing.
    is_narrowing = call.function is Function.TO_INT and call.arguments[0].dtype == INT32
    if is_narrowing and call.dtype.kind in "iu" and _fits(arguments[0], call.dtype):
        return call.arguments[0]
    if call.function is not Function.RESCALE or not family.has_wide_multiply:
        return call
    is_small = _is_small(arguments, _LONGEST_SHIFT)
    return replace(call, function=Function.RESCALE_SMALL if is_small else Function.RESCALE_WIDE)


def _lean_relu(clip: Call, ranges: dict[Expression, Range], family: Family) -> Call:
    """Simplifies `clip(rescale(...) + zero_point, low, high)` if `low` is at least the zero point.

    It then does not matter how negative products round. The new term is added to `ranges`.
    """
    shifted, low, high = clip.arguments
    if not (_is_call(shifted, Function.ADD) and _is_call(shifted.arguments[0], *_RESCALES)):
        return clip
    rescaled, offset = shifted.arguments[0], shifted.arguments[1]
    offsets = ranges[offset]
    is_small = _is_small([ranges[each] for each in rescaled.arguments], _LONGEST_POSITIVE_SHIFT)
    if not is_small or ranges[low][0] < offsets[1] or max(map(abs, offsets)) > _LARGEST_OFFSET:
        return clip
    is_wide = family.has_wide_multiply
    function = Function.RESCALE_POSITIVE_WIDE if is_wide else Function.RESCALE_POSITIVE
    lean = Call(function, (*rescaled.arguments, offset), INT32)
    ranges[lean] = ranges[shifted]
    return replace(clip, arguments=(lean, low, high))


def _is_call(term: Expression, *functions: Function) -> TypeGuard[Call]:
    return isinstance(term, Call) and term.function in functions


def _is_small(arguments: list[Range], longest_shift: int) -> bool:
    """Returns whether a rescale's values and shifts are within the limits of a lean form."""
    values, _, (least_shift, most_shift) = arguments
    return max(map(abs, values)) < _SMALL and least_shift >= -longest_shift and most_shift <= 0


def _range_of(term: Expression, known: dict[Expression, Range]) -> Range:
    """Returns the (minimum, maximum) of an integer term, assuming that it does not overflow.

    Unlike `bounds.magnitude`, this reads the actual values of constants such as biases.
    """
    if term.dtype.kind not in "iu":
        return _UNBOUNDED
    if isinstance(term, Read) and term.tensor.constant:
        values = term.tensor.constant.values()
        ends = [int(values.min()), int(values.max()), *[term.fill or 0] * term.padded]
    elif isinstance(term, Call) and term.function in _FUNCTIONS:
        corners = itertools.product(*(known[argument] for argument in term.arguments))
        ends = list(itertools.starmap(_FUNCTIONS[term.function], corners))
    else:
        return _UNBOUNDED
    return min(ends), max(ends)


def _range_of_type(dtype: DType) -> Range:
    return (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype.kind in "iu" else _UNBOUNDED


def _fits(found: Range, dtype: DType) -> bool:
    least, most = _range_of_type(dtype)
    return least <= found[0] and found[1] <= most
