"""Lowers the statements of identical layers once, and rebinds the dispatches for the other layers.

Lowering is a function of the statements, their tensors' storages and the target. The key walks
every field of those, so a new operation or field needs no change here. It leaves out only the
values of weights and of arrays, and dispatches are never reused if lowering read any of those.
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
    """Calls `lower` only for the groups that are unlike every earlier one."""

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
    """Describes a group of statements, apart from which tensors and weights they use."""

    def __init__(self, group: Group, storages: Storages) -> None:
        self.records: list[object] = []
        """Its tensors, constants, terms and so on. With equal keys, these match one to one."""
        self.values_in_key, self.values_left_out = set[int](), set[int]()
        numbers: dict[int, int] = {}
        key: list[Hashable] = []
        pending: list[Any] = [part for s in group for part in (s.operation, s.epilogue, s.output)]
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
    """Describes numbers by their bits, since -0.0 equals 0.0. Anything else matches nothing."""
    if isinstance(item, float | complex | np.generic | np.ndarray):
        array = np.asarray(item)
        return array.dtype, array.shape, array.tobytes()
    return object()


def _rebind(dispatches: list[Dispatch], old: _Structure, new: _Structure) -> list[Dispatch] | None:
    """Moves dispatches to another group's tensors, or returns None if that cannot be done.

    What lowering made of the old tensors, such as packed weights, is made again of the new ones.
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
            atlas_entries=moved(each.atlas_entries),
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
