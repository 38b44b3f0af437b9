"""Reads a C struct into a record whose annotations describe the struct's fields."""

import ctypes
import functools
import sys
import typing
from ctypes import Structure, c_int, c_int64, c_size_t, c_void_p
from types import SimpleNamespace
from typing import Annotated, Any, TypeVar

from tflite_gl.abi.structs import C_LIBRARY

_SIZE_OF_BLOCK = {"win32": "_msize", "darwin": "malloc_size"}.get(
    sys.platform, "malloc_usable_size"
)
_MAX_AXES = 8


class BuiltinOptions(SimpleNamespace):
    """A builtin's options. A subclass lists the leading fields of its C struct, in order.

    The subclasses are not dataclasses, because defining so many would add 30 ms to every start.
    """


class _CountedInts(Structure):
    _fields_ = (("items", c_int * _MAX_AXES), ("count", c_int))

    @property
    def value(self) -> tuple[int, ...]:
        return tuple(self.items)[: self.count]


class _CountedLongs(Structure):
    _fields_ = (("items", c_int64 * _MAX_AXES), ("count", c_int))
    value = _CountedInts.value


class _Floats(Structure):
    _fields_ = (("count", c_int), ("items", ctypes.POINTER(ctypes.c_float)))

    @property
    def value(self) -> tuple[float, ...]:
        return tuple(self.items[: self.count]) if self.items else ()


class _Bytes(Structure):
    _fields_ = (("start", c_void_p), ("size", c_size_t))

    @property
    def value(self) -> bytes:
        return ctypes.string_at(self.start, self.size) if self.start else b""


class _TrailingBytes(Structure):
    """A byte span at the end of a struct, which only newer runtimes have."""

    _fields_ = (("start", c_void_p), ("size", c_int))

    @property
    def value(self) -> bool:
        return bool(self.start and self.size > 0)


Long = Annotated[int, c_int64]
Text = Annotated[bytes | None, ctypes.c_char_p]
Bytes = Annotated[bytes, _Bytes]
Floats = Annotated[tuple[float, ...], _Floats]
CountedInts = Annotated[tuple[int, ...], _CountedInts]
CountedLongs = Annotated[tuple[int, ...], _CountedLongs]
LongForEachAxis = Annotated[tuple[int, ...], c_int64 * _MAX_AXES]
TwoLongsForEachAxis = Annotated[tuple[int, ...], c_int64 * (2 * _MAX_AXES)]
HasTrailingBytes = Annotated[bool, _TrailingBytes]
"""The type of an option that says whether the byte span at a struct's end is non-empty.

Old runtimes lack the span, so there heap padding can, rarely, read as True.
"""

_PLAIN_TYPES = {int: c_int, bool: ctypes.c_bool, float: ctypes.c_float}
R = TypeVar("R", bound=BuiltinOptions)


@functools.cache
def _struct(record: type) -> type[Structure]:
    hints = typing.get_type_hints(record, include_extras=True)
    fields = [
        (name, _PLAIN_TYPES.get(hint) or hint.__metadata__[0]) for name, hint in hints.items()
    ]
    return type(record.__name__, (Structure,), {"_fields_": fields})


def read_record(record: type[R], address: int) -> R:
    """Copies the C struct at `address` into a new `record`."""
    kind: type = record
    struct = _struct(kind)()
    size = ctypes.sizeof(struct)
    if any(field[1] is _TrailingBytes for field in struct._fields_):
        # No version number tells whether the struct has that field, but the allocation's size does.
        size = min(size, ctypes.CFUNCTYPE(c_size_t, c_void_p)((_SIZE_OF_BLOCK, C_LIBRARY))(address))
    ctypes.memmove(ctypes.byref(struct), address, size)
    return record(**{name: _plain(getattr(struct, name)) for name, *_ in struct._fields_})


def _plain(field: Any) -> Any:
    if isinstance(field, Structure):
        return field.value
    return tuple(field) if isinstance(field, ctypes.Array) else field
