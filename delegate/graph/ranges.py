"""Interval analysis, which proves at prepare time that computed indices are in range.

Models that compute indices usually clamp them, or select a safe index where a bounds test fails.
So the analysis follows clips, and assumes a selection's condition while it bounds the true branch.
"""

import itertools
import math
import operator
from collections.abc import Callable, Hashable, Mapping
from typing import NamedTuple

import numpy as np

from tflite_gl.graph.statements import Statement
from tflite_gl.graph.value import Value
from tflite_gl.kernels.logical.expression import Call, Expression, Lookup, Read
from tflite_gl.kernels.logical.functions import Function
from tflite_gl.kernels.logical.operations import Concatenation, Elementwise
from tflite_gl.kernels.logical.tensor import BOOL, FLOAT32, DType, Tensor
from tflite_gl.kernels.logical.views import View

# The analysis gives up after this many steps, and does not scan a larger constant.
_MAX_STEPS, _MAX_DEPTH, _MAX_CONSTANT_SIZE = 2000, 48, 2**16


class Range(NamedTuple):
    """Inclusive bounds on a value. A float can be NaN only if both bounds are infinite."""

    low: float
    high: float


class _Element(NamedTuple):
    """Identifies one element of an expression, relative to an element of the final result.

    The views map an index of the result to the index at which `term` is evaluated.
    """

    term: Expression
    views: tuple[View, ...] = ()


_UNKNOWN = Range(-math.inf, math.inf)
_Facts = Mapping[Hashable, Range]
# Each of these has its extremes where its arguments have theirs.
_MONOTONIC: dict[Function, Callable[..., float]] = {
    Function.ADD: operator.add,
    Function.SUBTRACT: operator.sub,
    Function.MULTIPLY: operator.mul,
    Function.FLOOR: math.floor,
    Function.CEIL: math.ceil,
    Function.ROUND_HALF_EVEN: round,
    Function.TO_FLOAT: float,
    Function.TO_INT: math.trunc,
    Function.TO_LONG: math.trunc,
}
_COMPARISONS = {Function.IS_LESS: operator.lt, Function.IS_AT_MOST: operator.le}
_MINIMA = (Function.MINIMUM, Function.FIRST_IF_LESS)
_MAXIMA = (Function.MAXIMUM, Function.FIRST_IF_GREATER)


def range_of(value: Value) -> Range:
    """Returns bounds that hold for all elements of a value, whatever the model's inputs are."""
    return _Analysis(value.builder.producers).bounds(_Element(Read(value.tensor)), {})


class _Analysis:
    def __init__(self, producers: Mapping[Tensor, Statement]) -> None:
        self._producers, self._steps_left = producers, _MAX_STEPS

    def bounds(self, element: _Element, facts: _Facts, depth: int = 0) -> Range:
        """Returns an element's range, assuming the ranges in `facts` for other elements."""
        element, self._steps_left = self._definition(element), self._steps_left - 1
        term, whole = element.term, _range_of_type(element.term.dtype)

        def of(part: Expression, assumed: _Facts = facts) -> Range:
            return self.bounds(_Element(part, element.views), assumed, depth + 1)

        if _key(element) in facts or self._steps_left < 0 or depth > _MAX_DEPTH:
            return facts.get(_key(element), whole)
        if isinstance(term, Read | Lookup):
            found = self._stored(term, depth)
        elif isinstance(term, Call) and term.function is Function.WHERE:
            condition, if_true, if_false = term.arguments
            low, high = of(condition)
            assumed = self._assuming(_Element(condition, element.views), facts, depth + 1)
            branches = [of(if_true, assumed)] if high else []
            found = _union(*branches, *([] if low and high else [of(if_false)]))
        else:
            found = _of_call(term, of) if isinstance(term, Call) else whole
        # A result that leaves its type wraps around.
        return found if whole.low <= found.low <= found.high <= whole.high else whole

    def _definition(self, element: _Element) -> _Element:
        """Traces a read back to the expression that computes it, or else to a stored tensor."""
        term, views = element
        while isinstance(term, Read) and not term.padded:
            views, statement = views + term.views, self._producers.get(term.tensor)
            if statement is None or not isinstance(statement.operation, Elementwise):
                return _Element(Read(term.tensor), views)
            term = statement.operation.expression
        return _Element(term, views)

    def _stored(self, fetch: Read | Lookup, depth: int) -> Range:
        tensor = fetch.tensor
        if isinstance(fetch, Read) and fetch.padded:
            return _UNKNOWN
        if tensor.constant and tensor.size <= _MAX_CONSTANT_SIZE:
            values = tensor.constant.values()
            return Range(values.min().item(), values.max().item())
        statement = self._producers.get(tensor)
        if statement and isinstance(joined := statement.operation, Concatenation):
            return _union(*(self.bounds(_Element(Read(p)), {}, depth + 1) for p in joined.pieces))
        return _UNKNOWN

    def _assuming(self, condition: _Element, facts: _Facts, depth: int) -> _Facts:
        """Returns the known ranges in `facts`, plus those implied by `condition` being true."""
        (call, views), self._steps_left = self._definition(condition), self._steps_left - 1
        if not isinstance(call, Call) or self._steps_left < 0 or depth > _MAX_DEPTH:
            return facts
        parts = [self._definition(_Element(argument, views)) for argument in call.arguments]
        if call.function is Function.BIT_AND:
            return self._assuming(parts[1], self._assuming(parts[0], facts, depth + 1), depth + 1)
        if call.function not in _COMPARISONS:
            return facts
        left, right = (self.bounds(part, facts, depth + 1) for part in parts)
        high = right.high
        if call.function is Function.IS_LESS and math.isfinite(high):
            high = math.nextafter(high, -math.inf) if parts[0].term.dtype.kind == "f" else high - 1
        below = _intersection(left, Range(-math.inf, high))
        above = _intersection(right, Range(left.low, math.inf))
        return {**facts, _key(parts[0]): below, _key(parts[1]): above}


def _of_call(call: Call, of: Callable[[Expression], Range]) -> Range:
    function = call.function
    is_known = function in (*_MONOTONIC, *_COMPARISONS, *_MINIMA, *_MAXIMA, Function.CLIP)
    if not is_known or call.dtype.kind == "c":
        return _UNKNOWN
    first = of(call.arguments[0])
    if first == _UNKNOWN and function not in _MINIMA + _MAXIMA:
        return _UNKNOWN
    _, *others = arguments = [first, *map(of, call.arguments[1:])]
    if function in _MINIMA + _MAXIMA:
        # These return their second argument if the first is a NaN.
        pick = min if function in _MINIMA else max
        return _UNKNOWN if others[0] == _UNKNOWN else Range(*map(pick, first, others[0]))
    if _UNKNOWN in arguments:
        return _UNKNOWN
    if function is Function.CLIP:
        return Range(*map(min, map(max, first, others[0]), others[1]))
    if compare := _COMPARISONS.get(function):
        return Range(compare(first.high, others[0].low), compare(first.low, others[0].high))
    if not all(math.isfinite(bound) for each in arguments for bound in each):
        return _UNKNOWN
    corners = [_MONOTONIC[function](*corner) for corner in itertools.product(*arguments)]
    if call.dtype.kind != "f":
        return Range(min(corners), max(corners))
    with np.errstate(over="ignore"):
        rounded = np.array([min(corners), max(corners)], FLOAT32).tolist()
    return Range(*rounded) if call.dtype == FLOAT32 else _UNKNOWN


def _key(element: _Element) -> Hashable:
    """Returns a hashable key for an element.

    A read is keyed by its tensor, since two `Read` objects of one tensor do not compare equal.
    """
    term, views = element
    return term.tensor if isinstance(term, Read) and not term.padded else term, views


def _range_of_type(dtype: DType) -> Range:
    if dtype.kind in "iu":
        return Range(np.iinfo(dtype).min, np.iinfo(dtype).max)
    return Range(0, 1) if dtype == BOOL else _UNKNOWN


def _union(*ranges: Range) -> Range:
    return Range(min(each.low for each in ranges), max(each.high for each in ranges))


def _intersection(a: Range, b: Range) -> Range:
    """Returns the intersection of two ranges, or `a` if they are disjoint.

    Disjoint ranges occur only in a branch that is never taken, where any result is valid.
    """
    low, high = max(a.low, b.low), min(a.high, b.high)
    return Range(low, high) if low <= high else a
