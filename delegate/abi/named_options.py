"""Reads a custom op's options, which are a FlexBuffer map, into a typed record."""

import typing
from collections.abc import Callable
from typing import Any, TypeVar

from tflite_gl.errors import UnsupportedError

# As in C++, a number converts to whichever type is asked for.
_READERS: dict[object, Callable[[Any], Any]] = {
    bool: lambda entry: bool(float(entry.Value)),
    int: lambda entry: entry.AsInt if entry.IsInt else int(float(entry.Value)),
    float: lambda entry: float(entry.Value),
    str: lambda entry: entry.AsString,
    tuple[int, ...]: lambda entry: tuple(map(int, entry.Value)),
}
R = TypeVar("R")


def read_named(record: type[R], data: bytes) -> R:
    """Returns a `record` whose fields come from the FlexBuffer map entries of the same names."""
    from flatbuffers import flexbuffers  # few models need it

    readers = {name: _READERS[hint] for name, hint in typing.get_type_hints(record).items()}
    try:
        entries = flexbuffers.GetRoot(data).AsMap
        given = readers.keys() & {key.AsKey for key in entries.Keys}
        return record(**{name: readers[name](entries[name]) for name in given})
    except Exception as error:  # the parser raises many exception types for damaged bytes
        raise UnsupportedError("its options are damaged") from error
