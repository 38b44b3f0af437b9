"""Reads a FlatBuffer's tables by field number, for schemas that have no module to import.

tflite-runtime comes without TFLite's schema. The metadata schema is published only inside
tflite-support and MediaPipe, which lack wheels for many of our platforms.
"""

import mmap
import struct
from collections.abc import Iterator
from typing import Any

import flatbuffers.table

Content = bytes | mmap.mmap
DAMAGE_ERRORS = (struct.error, TypeError, IndexError)
"""The errors that reading a damaged buffer raises. flatbuffers raises TypeError for bad offsets."""


class Table:
    """A FlatBuffer table. An absent field reads as zero, as empty or as None."""

    def __init__(self, content: Content, pointer: int = 0) -> None:
        """Opens the table to which the offset at `pointer` leads. The default is the root table."""
        self._content = content
        self.position: int = flatbuffers.table.Table(content, 0).Indirect(pointer)
        self._table = flatbuffers.table.Table(content, self.position)

    def number(self, field: int, code: str) -> int:
        """Returns an integer field, whose type is given as a `struct` format character."""
        offset = self._offset(field)
        return (
            struct.unpack_from(f"<{code}", self._content, self.position + offset)[0]
            if offset
            else 0
        )

    def span(self, field: int) -> tuple[int, int]:
        """Returns a vector's position in the buffer and its number of elements."""
        offset = self._offset(field)
        return (self._table.Vector(offset), self._table.VectorLen(offset)) if offset else (0, 0)

    def numbers(self, field: int, code: str, limit: int) -> tuple[Any, ...]:
        """Returns a vector of scalars. Raises IndexError if it has more than `limit`."""
        start, count = self.span(field)
        if count > limit:
            raise IndexError(f"a vector has {count} elements")
        return struct.unpack_from(f"<{count}{code}", self._content, start)

    def text(self, field: int, limit: int) -> str:
        """Returns a string field, cut to `limit` bytes."""
        start, count = self.span(field)
        return self._content[start : start + min(count, limit)].decode(errors="replace")

    def table(self, field: int) -> "Table | None":
        offset = self._offset(field)
        return Table(self._content, self.position + offset) if offset else None

    def element(self, field: int, index: int) -> "Table":
        """Returns one table of a vector of tables."""
        start, count = self.span(field)
        return Table(self._content, start + 4 * range(count)[index])

    def tables(self, field: int) -> Iterator["Table"]:
        start, count = self.span(field)
        return (Table(self._content, start + 4 * index) for index in range(count))

    def _offset(self, field: int) -> int:
        return int(self._table.Offset(4 + 2 * field))
