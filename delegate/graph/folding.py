"""Constant folding. Small results are computed at once, and large ones lazily."""

import math
from collections.abc import Hashable
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, cast

from tflite_gl.kernels.logical.bounds import magnitude
from tflite_gl.kernels.logical.constants import Decoded, Stored
from tflite_gl.kernels.logical.expression import Call, Expression, Lookup, Read, Result, terms
from tflite_gl.kernels.logical.functions import Function
from tflite_gl.kernels.logical.operations import Elementwise, Operation
from tflite_gl.kernels.logical.recipe import Constant
from tflite_gl.kernels.logical.tensor import FLOAT16, FLOAT32, INT8, INT16, Array, Tensor

_SMALL = 2**16
# Folding may grow a constant by this factor. Beyond that, as for a FILL, a shader is cheaper.
_MAX_GROWTH = 16
# A recipe keeps no values, so it computes a shared operand again for each use.
_DEEPEST_RECIPE = 8


@dataclass(frozen=True, eq=False)
class _Computed(Constant):
    operation: Operation

    def values(self) -> Array:
        return self.operation.fold().ravel()

    @cached_property
    def key(self) -> Hashable:
        operation = cast(Any, self.operation)
        return type(operation), *(_key_of(getattr(operation, f.name)) for f in fields(operation))

    @cached_property
    def magnitude(self) -> float:
        if isinstance(self.operation, Elementwise):
            return magnitude(self.operation.expression, lambda _: math.inf)
        return math.inf

    @property
    def sources(self) -> tuple[Constant, ...]:
        return tuple(tensor.constant for tensor in self.operation.inputs if tensor.constant)


def fold(operation: Operation, size: int) -> Constant | None:
    """Returns an operation's result as a constant, or None if a shader should compute it."""
    inputs = operation.inputs
    if any(tensor.constant is None for tensor in inputs) or not operation.can_fold:
        return None
    if size > max(_MAX_GROWTH * sum(tensor.size for tensor in inputs), _SMALL):
        return None
    recipe = _as_recipe(operation.expression) if isinstance(operation, Elementwise) else None
    result = recipe or _Computed(operation)
    if (recipe is None and size <= _SMALL) or result.depth > _DEEPEST_RECIPE:
        return Stored.evaluated(result, size)
    return result


def _as_recipe(expression: Expression) -> Constant | None:
    """Returns a view or a dequantization of constants as a lazy constant, or else None.

    The lazy form keeps the stored values and the scales apart, so a GEMM can use them directly.
    """
    if isinstance(expression, Read):
        return _seen_by(expression)
    if not isinstance(expression, Call) or expression.dtype != FLOAT32:
        return None
    reads = [argument for argument in expression.arguments if isinstance(argument, Read)]
    if len(reads) < len(expression.arguments):
        return None
    if expression.function is Function.TO_FLOAT and reads[0].dtype in (INT8, INT16, FLOAT16):
        return Decoded(_seen_by(reads[0]), reads[0].dtype)
    if expression.function is Function.MULTIPLY:
        plain, scales = map(_seen_by, reads)
        if isinstance(plain, Decoded) and not plain.scales:
            is_widened = isinstance(scales, Decoded) and not scales.scales
            return Decoded(
                plain.stored, plain.stored_dtype, scales.sources[0] if is_widened else scales
            )
    return None


def _seen_by(read: Read) -> Constant:
    constant = read.tensor.constant
    assert constant is not None
    for view in reversed(read.views):
        constant = constant.viewed(view, 0 if read.fill is None else read.fill)
    return constant


def _key_of(field: object) -> Hashable:
    if isinstance(field, Tensor):
        return field.shape, field.constant and field.constant.key
    if isinstance(field, Read | Call | Lookup | Result):
        numbers = {term: number for number, term in enumerate(terms(field))}
        return tuple(_key_of_term(term, numbers) for term in numbers)
    return tuple(map(_key_of, field)) if isinstance(field, tuple) else field


def _key_of_term(term: Expression, numbers: dict[Expression, int]) -> Hashable:
    if isinstance(term, Call):
        return term.function, term.dtype, *(numbers[argument] for argument in term.arguments)
    if isinstance(term, Lookup):
        return _key_of(term.tensor), numbers[term.index]
    assert isinstance(term, Read)
    return _key_of(term.tensor), term.views, term.fill_bits
