"""Tracks the memory-mapped model file, from which weights are read for each new plan."""

import contextlib
import ctypes
import mmap
import os
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from pathlib import Path

from tflite_gl.abi.held_file import HeldFile
from tflite_gl.abi.model import SubgraphInfo
from tflite_gl.abi.structs import C_LIBRARY
from tflite_gl.kernels.logical.constants import Stored

_MAPS = Path("/proc/self/maps")
# A read-only shared mapping has these permissions. Dropping a private page would lose its content.
_REREADABLE = b"r--s"


class ModelMapping:
    """The runtime's memory mapping of a model's file.

    This class frees the pages of weights that have been uploaded, and detects an overwritten file.
    It does nothing for a model that was given as bytes, or on a system without /proc.
    """

    def __init__(self, model: Sequence[SubgraphInfo] = ()) -> None:
        self._file: HeldFile | None = None
        self._droppable = range(0)
        self._is_in_use = False
        if found := _mapping_of(model):
            addresses, permissions, path = found
            self._droppable = addresses if permissions == _REREADABLE else range(0)
            with contextlib.suppress(OSError):  # a deleted file, which nothing can write to
                self._file = HeldFile(path)

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        """Enables `drop_pages` inside a `with` block, and raises if the file was overwritten.

        The caller must keep the interpreter alive until the block ends.
        """
        self._require_unchanged()
        self._is_in_use = True
        try:
            yield
        finally:
            self._is_in_use = False
        self._require_unchanged()

    def drop_pages(self) -> None:
        """Frees the mapped pages. A later read gets them back from the page cache or the file."""
        if self._is_in_use and self._droppable:
            start, size = self._droppable.start, len(self._droppable)
            C_LIBRARY.madvise(ctypes.c_void_p(start), ctypes.c_size_t(size), mmap.MADV_DONTNEED)

    def _require_unchanged(self) -> None:
        if self._file:
            self._file.require_unchanged()


def _mapping_of(model: Sequence[SubgraphInfo]) -> tuple[range, bytes, Path] | None:
    """Finds the memory-mapped file that holds the model's constants, in /proc/self/maps.

    Returns the mapping's address range, permissions and path, or None if there is no such file.
    """
    constants = (tensor.constant for subgraph in model for tensor in subgraph.tensors.values())
    # The runtime copies a constant that is not aligned, so not every one lies in the file.
    in_model = (c for c in constants if isinstance(c, Stored) and c.in_model and c.size)
    stored = sorted(constant.elements.ctypes.data for constant in in_model)
    if not stored or not _MAPS.exists():
        return None
    for line in _MAPS.read_bytes().split(b"\n")[:-1]:
        span, permissions, *_, path = line.split(maxsplit=5)
        start, stop = (int(number, 16) for number in span.split(b"-"))
        if path.startswith(b"/") and bisect_left(stored, start) < bisect_left(stored, stop):
            return range(start, stop), permissions, Path(os.fsdecode(path.replace(rb"\012", b"\n")))
    return None
