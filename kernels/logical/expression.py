"""Elementwise expressions: what a map computes, and what is fused before or after a kernel.

An expression is a function of a flat element index, and so has no shape of its own. Its terms
compare by identity, and a term that is used twice is computed once.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from tflite_gl.kernels.logical.functions import FOLDS, Function
from tflite_gl.kernels.logical.tensor import Array, DType, Tensor
from tflite_gl.kernels.logical.views import View


@dataclass(frozen=True, eq=False)
class Read:
    """A tensor's element, found by sending the index through each view in turn."""

    tensor: Tensor
    views: tuple[View, ...] = ()
    fill: float = 0

    @property
    def dtype(self) -> DType:
        return self.tensor.dtype

    @property
    def padded(self) -> bool:
        return any(view.padded for view in self.views)

    @property
    def is_scalar(self) -> bool:
        """Whether this is one known number, which travels as a uniform."""
        return self.tensor.data is not None and self.tensor.size == 1 and not self.padded


@dataclass(frozen=True, eq=False)
class Call:
    """A function of shaders/library, applied lane by lane."""

    function: Function
    arguments: tuple["Expression", ...]
    dtype: DType


@dataclass(frozen=True, eq=False)
class Lookup:
    """The element of a table at a computed flat index, which is clamped to the table."""

    tensor: Tensor
    index: "Expression"

    @property
    def dtype(self) -> DType:
        return self.tensor.dtype


@dataclass(frozen=True, eq=False)
class Result:
    """In an epilogue, the value that the kernel itself computed."""

    dtype: DType


Expression = Read | Call | Lookup | Result


def terms(root: Expression) -> list[Expression]:
    """Every term once, each after the terms that it uses."""
    seen: dict[Expression, None] = {}
    _collect(root, seen)
    return list(seen)


def _collect(term: Expression, seen: dict[Expression, None]) -> None:
    if term not in seen:
        if isinstance(term, Call):
            for argument in term.arguments:
                _collect(argument, seen)
        elif isinstance(term, Lookup):
            _collect(term.index, seen)
        seen[term] = None


def tensors_in(root: Expression) -> list[Tensor]:
    return list(dict.fromkeys(t.tensor for t in terms(root) if isinstance(t, Read | Lookup)))


def replace_reads(root: Expression, replacement: Callable[[Read], Expression]) -> Expression:
    new: dict[Expression, Expression] = {}
    for term in terms(root):
        if isinstance(term, Read):
            new[term] = replacement(term)
        elif isinstance(term, Call):
            new[term] = replace(term, arguments=tuple(new[a] for a in term.arguments))
        elif isinstance(term, Lookup):
            new[term] = replace(term, index=new[term.index])
        else:
            new[term] = term
    return new[root]


def evaluate(root: Expression, size: int) -> Array | None:
    """Folds an expression over constants. None where a function exists only as GLSL."""
    values: dict[Expression, Array] = {}
    for term in terms(root):
        if isinstance(term, Call):
            if term.function not in FOLDS:
                return None
            with np.errstate(all="ignore"):
                result = FOLDS[term.function](*(values[a] for a in term.arguments))
                values[term] = np.asarray(result).astype(term.dtype, copy=False)
            continue
        assert not isinstance(term, Result)
        assert term.tensor.data is not None
        flat = term.tensor.data.reshape(-1)
        if isinstance(term, Lookup):
            flat = flat.take(values[term.index], mode="clip")
        elif not term.is_scalar:
            for view in reversed(term.views):
                flat = view.apply(flat, term.fill)
        values[term] = flat
    return np.broadcast_to(values[root], size)
