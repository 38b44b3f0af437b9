"""Writes the compiler's plain data as JSON and raw bytes, for the cache, and reads it back.

Unlike pickle, reading makes only numbers, arrays, containers and the compiler's own records. Shared
objects stay shared: the JSON is a list of entries, each of which refers to earlier ones. Weights
are never written. They become references into the model, or the recipes that derive them from it.
"""

import bisect
import dataclasses
import importlib
import json
from collections.abc import Callable, Hashable, Iterable, Sequence
from enum import Enum
from typing import Any, cast

import numpy as np

from tflite_gl.kernels.logical.constants import Stored
from tflite_gl.kernels.logical.tensor import Array

_RECORD_PACKAGES = ("tflite_gl.kernels.", "tflite_gl.compiler.", "tflite_gl.graph.")
_CONTAINERS: dict[str, Callable[[list[Any]], Any]] = {
    "tuple": tuple,
    "list": list,
    "set": set,
    "frozenset": frozenset,
    "dict": dict,
    "evaluated": lambda parts: Stored.evaluated(*parts),
}


class ModelArrays:
    """A model's contiguous arrays, numbered so that serialized data can refer into them."""

    def __init__(self, arrays: Sequence[Array] = ()) -> None:
        self.arrays = arrays
        spans = sorted((a.ctypes.data, -a.nbytes, n) for n, a in enumerate(arrays) if a.size)
        self._spans: list[tuple[int, int, int]] = []
        self.overlaps: list[tuple[int, int, int]] = []
        """(index, other array's index, byte offset in it) for each array that overlaps another."""
        for start, negative_size, number in spans:
            if found := self.find(start):
                self.overlaps.append((number, *found))
            if not found or start - negative_size > self._spans[-1][1]:
                self._spans.append((start, start - negative_size, number))
        self.overlaps.sort()

    def find(self, address: int) -> tuple[int, int] | None:
        """Returns the index of the array that contains an address and the offset in it, or None."""
        if after := bisect.bisect(self._spans, (address + 1,)):
            start, end, number = self._spans[after - 1]
            if address < end:
                return number, address - start
        return None

    def holding(self, addresses: Iterable[int]) -> list[int]:
        """Returns the indices of the model's arrays that contain any of these memory addresses."""
        return sorted({place[0] for place in map(self.find, addresses) if place})


_NO_ARRAYS = ModelArrays()


def serialize(
    value: object, shared: Sequence[object] = (), model: ModelArrays = _NO_ARRAYS
) -> bytes:
    """Serializes a value. `shared` objects, and views of the model's arrays, become references.

    Raises:
        TypeError: The value is not plain data, or has weights that cannot be derived again.
    """
    writer = _Writer(shared, model)
    root = writer.number_of(value)
    return json.dumps([writer.entries, root], separators=(",", ":")).encode() + b"\0" + writer.data


def deserialize(content: bytes, shared: Sequence[object] = (), arrays: Sequence[Array] = ()) -> Any:
    text, _, data = content.partition(b"\0")
    (entries, root), values = json.loads(text), list[Any]()
    for kind, *rest in entries:
        if isinstance(kind, int):  # the entry of a record's type
            value = values[kind](*[values[number] for number in rest])
        elif kind in _CONTAINERS:
            value = _CONTAINERS[kind]([values[number] for number in rest])
        else:
            value = _read_leaf([kind, *rest], data, shared, arrays)
        values.append(value)
    return values[root]


def _read_leaf(
    entry: list[Any], data: bytes, shared: Sequence[object], arrays: Sequence[Array]
) -> Any:
    match entry:
        case ["plain", value]:
            return value
        case ["shared", number]:
            return shared[number]
        case ["dtype", name]:
            return np.dtype(name)
        case ["bytes", start, size]:
            return data[start : start + size]
        case ["view", number, start, dtype, shape, strides]:
            return np.ndarray(shape, _number_type(dtype), arrays[number], start, strides)
        case ["array" | "scalar" | "number" as form, start, size, dtype, shape]:
            array = np.frombuffer(data[start : start + size], dtype).reshape(shape)
            return array if form == "array" else array[()] if form == "scalar" else array.item()
        case ["record", module, name] if module.startswith(_RECORD_PACKAGES):
            if _is_record(record := getattr(importlib.import_module(module), name)):
                return _maker_of(record)
    raise ValueError(f"{entry} is not valid")


def _maker_of(record: Any) -> Callable[..., Any]:
    if not dataclasses.is_dataclass(record):
        return cast(Callable[..., Any], record)
    names = [field.name for field in dataclasses.fields(record)]
    return lambda *values: cast(Any, record)(**dict(zip(names, values, strict=True)))


def _number_type(name: str) -> np.dtype[Any]:
    if np.dtype(name).hasobject:
        raise ValueError(f"{name} is not a type of numbers")
    return np.dtype(name)


def _is_record(kind: type) -> bool:
    is_named_tuple = issubclass(kind, tuple) and hasattr(kind, "_fields")
    is_plain = is_named_tuple or issubclass(kind, Enum) or dataclasses.is_dataclass(kind)
    return is_plain and kind.__module__.startswith(_RECORD_PACKAGES)


class _Writer:
    def __init__(self, shared: Sequence[object], model: ModelArrays) -> None:
        self.entries: list[tuple[Any, ...]] = [("shared", number) for number in range(len(shared))]
        self.data = bytearray()
        # Each object is held here, so that no other can take its id.
        self._by_identity = {id(each): (number, each) for number, each in enumerate(shared)}
        self._by_value: dict[Hashable, int] = {}
        self._model = model

    def number_of(self, value: object) -> int:
        if known := self._by_identity.get(id(value)):
            return known[0]
        entry, number = self._entry(value), len(self.entries)
        if isinstance(value, tuple | str):
            number = self._by_value.setdefault(entry, number)
        if number == len(self.entries):
            self.entries.append(entry)
        self._by_identity[id(value)] = number, value
        return number

    def _entry(self, value: Any) -> tuple[Any, ...]:
        kind = type(value)
        if value is None or kind in (bool, int, str):
            return "plain", value
        if kind in (tuple, list, dict):
            return kind.__name__, *map(self.number_of, value.items() if kind is dict else value)
        if kind in (set, frozenset):
            return kind.__name__, *map(self.number_of, sorted(value, key=repr))
        if kind is bytes:
            return "bytes", *self._add(value)
        if isinstance(value, np.dtype):
            return "dtype", value.str
        # Floats are written as bytes, since JSON would lose a NaN's bits.
        if isinstance(value, np.ndarray | np.generic | float | complex):
            return self._array_entry(value)
        if isinstance(value, type) and _is_record(value):
            return "record", value.__module__, value.__name__
        if isinstance(value, Stored) and value.recipe:
            return "evaluated", self.number_of(value.recipe), self.number_of(value.size)
        if isinstance(value, Stored) and value.is_weights and value.size:
            self._require_in_model(value.elements)
        if _is_record(kind):
            return self.number_of(kind), *map(self.number_of, _arguments_of(value))
        raise TypeError(f"a {kind.__name__} is not plain data")

    def _require_in_model(self, weights: Array) -> None:
        if not self._model.find(weights.ctypes.data):
            raise TypeError("some weights can be neither found in the model nor derived from it")

    def _array_entry(self, value: Any) -> tuple[Any, ...]:
        array = np.asarray(value)
        layout = array.dtype.str, array.shape
        if place := self._model.find(array.ctypes.data):
            return "view", *place, *layout, array.strides
        is_scalar = isinstance(value, np.generic)
        form = "array" if value is array else "scalar" if is_scalar else "number"
        return form, *self._add(array.tobytes()), *layout

    def _add(self, content: bytes) -> tuple[int, int]:
        self.data += content
        return len(self.data) - len(content), len(content)


def _arguments_of(record: Any) -> Sequence[object]:
    if isinstance(record, Enum):
        return [record.value]
    if isinstance(record, tuple):
        return record
    return [getattr(record, field.name) for field in dataclasses.fields(record)]
