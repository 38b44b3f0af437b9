"""Lowers identical layers to dispatches only once, and rebinds those for the other layers.

Lowering depends only on the statements, their tensors' storages and the target. The cache key is
built from every field of these, so a new operation or field needs no change here. The key omits
only the values of weights and of arrays, so dispatches are never reused if lowering read them.
"""

import dataclasses
import functools
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from enum import Enum
from typing import Any, NamedTuple

import numpy as np

from tflite_gl.compiler.schedule import Selection
from tflite_gl.graph.statements import Statement
from tflite_gl.kernels.codegen.dispatch import Dispatch
from tflite_gl.kernels.formats import TextureFormat
from tflite_gl.kernels.layout import Extent
from tflite_gl.kernels.logical.centred import Centred
from tflite_gl.kernels.logical.constants import Decoded, Joined, Stored, recording_reads
from tflite_gl.kernels.logical.recipe import Constant, Viewed
from tflite_gl.kernels.logical.tensor import Tensor
from tflite_gl.kernels.logical.views import View
from tflite_gl.kernels.storage import Storage
from tflite_gl.kernels.target import Target

# These types compare by value, and hold no tensor and no float.
_PLAIN = (type(None), int, str, Enum, np.dtype, View, Extent, TextureFormat)
# Other recipes may cache a bound on their values, which lowering could then use without a read.
_UNCACHED_RECIPES = (Stored, Decoded, Joined, Viewed, Centred)
# A key costs up to a third of a lowering, so it pays only for shapes that occur this often.
_MIN_REPEATS = 4

Group = Sequence[Statement]
"""The statements that are lowered together."""
Storages = Mapping[Tensor, Storage]


class Lowered(NamedTuple):
    selection: Selection
    dispatches: list[Dispatch]


class LoweringCache:
    """Lowers groups of statements, reusing the dispatches of any identical earlier group."""

    def __init__(
        self,
        lower: Callable[[Group, Storages, Target], Lowered],
        statements: Sequence[Statement],
        storages: Storages,
    ) -> None:
        self._lower, self._storages = lower, storages
        self._known: dict[Hashable, tuple[_Structure, Lowered]] = {}
        shapes = {s: tuple(t.shape for t in (s.output, *s.inputs)) for s in statements}
        counts = Counter(shapes.values())
        self._rare = {s for s in statements if counts[shapes[s]] < _MIN_REPEATS}

    def lower(self, group: Group, target: Target) -> Lowered:
        if group[0] in self._rare:
            return self._lower(group, self._storages, target)
        structure = _Structure(group, self._storages)
        if known := self._known.get(key := (target, structure.key)):
            first, (selection, dispatches) = known
            if rebound := _rebind(dispatches, first, structure):
                return Lowered(selection, rebound)
        with recording_reads() as addresses:
            lowered = self._lower(group, self._storages, target)
        if addresses <= structure.values_in_key - structure.values_left_out:
            self._known[key] = structure, lowered
        return lowered


class _Structure:
    """The cache key of a group of statements, which ignores tensor identity and weight values."""

    def __init__(self, group: Group, storages: Storages) -> None:
        self.records: list[object] = []
        """The tensors, constants, terms and other objects in the group, in the order visited.

        Two structures with equal keys have corresponding objects at the same positions.
        """
        self.values_in_key, self.values_left_out = set[int](), set[int]()
        numbers: dict[int, int] = {}
        key: list[Hashable] = []
        pending: list[Any] = [
            part for s in group for part in (s.operation, s.epilogue, s.output, s.check)
        ]
        while pending:
            item = pending.pop()
            kind: type = type(item)
            if _is_plain(kind):
                key.append(item)
            elif kind is tuple:
                key += tuple, len(item)
                pending += item
            elif id(item) in numbers:
                key += "the same as", numbers[id(item)]
            elif _can_describe(kind):
                numbers[id(item)] = len(self.records)
                self.records.append(item)
                key.append(kind)
                if kind is Tensor:
                    key += item.shape, item.dtype
                    pending += item.constant, storages.get(item)
                elif kind is Stored:
                    key.append(self._describe_stored(item))
                else:
                    pending += [getattr(item, name) for name in _fields_of(kind)]
            else:
                key.append(_describe_other(item))
        self.key = tuple(key)

    def _describe_stored(self, stored: Stored) -> Hashable:
        is_left_out = stored.is_weights or stored.size > 1
        (self.values_left_out if is_left_out else self.values_in_key).add(stored.address)
        value = None if is_left_out else stored.values().tobytes()
        layout = stored.size, stored.bits, stored.elements.dtype
        return value, layout, stored.in_model, stored.is_weights


def _describe_other(item: object) -> Hashable:
    """Returns the cache key for a number or an array, or a unique key for any other object.

    Numbers are compared by their bits, since -0.0 would otherwise equal 0.0.
    """
    if isinstance(item, float | complex | np.generic | np.ndarray):
        array = np.asarray(item)
        return array.dtype, array.shape, array.tobytes()
    return object()


def _rebind(dispatches: list[Dispatch], old: _Structure, new: _Structure) -> list[Dispatch] | None:
    """Returns copies of dispatches that use the tensors of `new` in place of those of `old`.

    Anything that lowering derived from the old tensors, such as packed weights, is derived again
    from the new ones. Returns None if some constant cannot be traced to those tensors.
    """
    replacements = dict(zip(map(id, old.records), new.records, strict=True))
    untraceable: list[Stored] = []

    def moved(item: Any) -> Any:
        kind: type = type(item)
        if kind is tuple:
            return tuple(map(moved, item))
        if _is_plain(kind) or not _fields_of(kind):
            return item
        if id(item) not in replacements:
            if kind is Stored:  # it may be a part of the old weights
                untraceable.append(item)
            replacements[id(item)] = kind(*[moved(getattr(item, n)) for n in _fields_of(kind)])
        return replacements[id(item)]

    rebound = [
        dataclasses.replace(
            each,
            bindings=moved(each.bindings),
            scalar_weights=moved(each.scalar_weights),
            offsets=moved(each.offsets),
        )
        for each in dispatches
    ]
    return None if untraceable else rebound


@functools.cache
def _is_plain(kind: type) -> bool:
    return issubclass(kind, _PLAIN)


@functools.cache
def _can_describe(kind: type) -> bool:
    return bool(_fields_of(kind)) and (kind in _UNCACHED_RECIPES or not issubclass(kind, Constant))


@functools.cache
def _fields_of(kind: type) -> tuple[str, ...]:
    """Returns the fields of a dataclass or a named tuple. Other types have none."""
    if dataclasses.is_dataclass(kind):
        return tuple(field.name for field in dataclasses.fields(kind))
    return getattr(kind, "_fields", ())
