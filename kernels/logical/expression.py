"""Elementwise expressions, which run alone or are fused before or after a kernel.

An expression is a function of a flat element index, so it has no shape of its own. Its terms
compare by identity, and a term that is used twice is computed once.
"""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tflite_gl.kernels.logical.functions import FOLDS, TRIP_COUNTS, Function
from tflite_gl.kernels.logical.tensor import INT64, Array, DType, Tensor
from tflite_gl.kernels.logical.views import View, has_padding


@dataclass(frozen=True, eq=False)
class Read:
    """An expression term that reads a tensor, at the index mapped through each view in turn."""

    tensor: Tensor
    views: tuple[View, ...] = ()
    fill: float | None = 0
    """The value of the views' padding, or None if that value is never used."""

    @property
    def dtype(self) -> DType:
        return self.tensor.dtype

    @property
    def padded(self) -> bool:
        return bool(self.views) and has_padding(self.views)

    @property
    def is_scalar(self) -> bool:
        """Whether this reads one constant number, which a shader gets as a uniform."""
        return self.tensor.constant is not None and self.tensor.size == 1 and not self.padded

    @property
    def fill_bits(self) -> bytes | None:
        """The padding value `fill` as bytes, so that it can be compared exactly.

        Comparing numbers would not do, since -0.0 equals 0.0 and NaN differs from NaN.
        """
        return None if self.fill is None else np.asarray(self.fill, self.dtype).tobytes()


@dataclass(frozen=True, eq=False)
class Call:
    """Applies a function of shaders/library to each element."""

    function: Function
    arguments: tuple["Expression", ...]
    dtype: DType

    @cached_property
    def operands(self) -> tuple["Expression", ...]:
        """This call's direct and indirect arguments, each listed after the terms that it uses."""
        seen: dict[Expression, None] = {}
        for argument in self.arguments:
            _collect(argument, seen)
        return tuple(seen)

    @cached_property
    def tensors(self) -> tuple[Tensor, ...]:
        return _tensors_of(self.operands)


@dataclass(frozen=True, eq=False)
class Lookup:
    """Reads a table's element at a computed flat index, which is clamped to the table."""

    tensor: Tensor
    index: "Expression"

    @property
    def dtype(self) -> DType:
        return self.tensor.dtype


@dataclass(frozen=True, eq=False)
class Result:
    """A value that the kernel itself computes. In an epilogue, this is the operation's result."""

    dtype: DType
    name: str = "result"


Expression = Read | Call | Lookup | Result


def terms(root: Expression) -> list[Expression]:
    """Returns each term of an expression once, after the terms that it uses."""
    if isinstance(root, Call):
        return [*root.operands, root]
    return [*terms(root.index), root] if isinstance(root, Lookup) else [root]


def _collect(term: Expression, seen: dict[Expression, None]) -> None:
    if term not in seen:
        if isinstance(term, Call):
            for argument in term.arguments:
                _collect(argument, seen)
        elif isinstance(term, Lookup):
            _collect(term.index, seen)
        seen[term] = None


def tensors_in(root: Expression) -> tuple[Tensor, ...]:
    """Returns each tensor that an expression reads, once."""
    return root.tensors if isinstance(root, Call) else _tensors_of(terms(root))


def reads_of(tensor: Tensor, root: Expression) -> list[Read | Lookup]:
    """Returns the terms of an expression that fetch from a tensor."""
    return [t for t in terms(root) if isinstance(t, (Read, Lookup)) and t.tensor is tensor]


def _tensors_of(parts: Iterable[Expression]) -> tuple[Tensor, ...]:
    return tuple({part.tensor: None for part in parts if isinstance(part, (Read, Lookup))})


def structure_of(root: Expression, describe: Callable[[Read | Lookup], Hashable]) -> Hashable:
    """Returns a hashable key that is equal for expressions with the same structure.

    Such expressions make the same calls on matching reads and lookups. Two reads or lookups match
    if `describe` returns equal values for them.
    """
    places: dict[Expression, int] = {}
    parts: list[Hashable] = []
    for term in terms(root):
        places[term] = len(places)
        if isinstance(term, Call):
            parts.append((term.function, term.dtype, *map(places.get, term.arguments)))
        elif isinstance(term, Result):
            parts.append((term.name, term.dtype))
        else:
            index = places[term.index] if isinstance(term, Lookup) else None
            parts.append((describe(term), term.dtype, index))
    return tuple(parts)


def trip_count(root: Expression) -> int:
    """Returns the worst-case total of loop iterations in the GLSL functions an expression calls."""
    calls = (t for t in terms(root) if isinstance(t, Call) and t.function in TRIP_COUNTS)
    looping = (c for c in calls if c.function is not Function.DIVIDE or c.dtype == INT64)
    return sum(TRIP_COUNTS[call.function] for call in looping)


def register_pressure(root: Expression) -> int:
    """Returns the most values that are live at once, if the terms are computed in their order.

    Scalars do not count, since they are uniforms.
    """
    live, most = {root}, 1
    for term in reversed(terms(root)):
        live.discard(term)
        if isinstance(term, Call):
            live.update(a for a in term.arguments if not (isinstance(a, Read) and a.is_scalar))
        elif isinstance(term, Lookup):
            live.add(term.index)
        most = max(most, len(live))
    return most


def rewrite_terms(root: Expression, rewrite: Callable[[Expression], Expression]) -> Expression:
    """Applies `rewrite` to each term from the leaves up, and returns the new expression."""
    new: dict[Expression, Expression] = {}
    for term in terms(root):
        if isinstance(term, Call):
            arguments = tuple([new[argument] for argument in term.arguments])
            is_same = arguments == term.arguments
            new[term] = rewrite(term if is_same else Call(term.function, arguments, term.dtype))
        elif isinstance(term, Lookup):
            new[term] = rewrite(Lookup(term.tensor, new[term.index]))
        else:
            new[term] = rewrite(term)
    return new[root]


def replace_reads(root: Expression, replacement: Callable[[Read], Expression]) -> Expression:
    """Returns an expression in which each read has been replaced."""
    return rewrite_terms(root, lambda term: replacement(term) if isinstance(term, Read) else term)


def can_evaluate(root: Expression) -> bool:
    """Whether NumPy can evaluate an expression. Some functions exist only in GLSL."""
    return all(term.function in FOLDS for term in terms(root) if isinstance(term, Call))


def evaluate(root: Expression, size: int) -> Array:
    """Evaluates an expression that reads only constants, at `size` indices."""
    values: dict[Expression, Array] = {}
    for term in terms(root):
        if isinstance(term, Call):
            with np.errstate(all="ignore"):
                result = FOLDS[term.function](*(values[a] for a in term.arguments))
                values[term] = np.asarray(result).astype(term.dtype, copy=False)
            continue
        assert not isinstance(term, Result)
        assert term.tensor.constant is not None
        flat = term.tensor.constant.values()
        if isinstance(term, Lookup):
            flat = flat.take(values[term.index], mode="clip")
        elif not term.is_scalar:
            for view in reversed(term.views):
                flat = view.apply(flat, 0 if term.fill is None else term.fill)
        values[term] = flat
    return np.broadcast_to(values[root], size)
