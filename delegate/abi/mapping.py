"""The runtime's mapping of a model's file, whose pages are dead weight once the GPU has them."""

import ctypes
import mmap
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from tflite_gl.abi.model import SubgraphInfo
from tflite_gl.abi.structs import C_LIBRARY
from tflite_gl.kernels.logical.constants import Stored

_MAPS = Path("/proc/self/maps")
# Read-only and shared. Dropping a private page would lose what it holds.
_REREADABLE = b"r--s"


class MappedFile(NamedTuple):
    """Valid for as long as its interpreter lives."""

    address: int
    size: int

    def drop_pages(self) -> None:
        """Whoever reads one again gets it back, from the system's cache or from the file."""
        start, size = ctypes.c_void_p(self.address), ctypes.c_size_t(self.size)
        C_LIBRARY.madvise(start, size, mmap.MADV_DONTNEED)


def find_mapped_file(model: Sequence[SubgraphInfo]) -> MappedFile | None:
    """None for a model that was given as bytes, and where the system does not list mappings."""
    constants = (tensor.constant for subgraph in model for tensor in subgraph.tensors.values())
    stored = next((c for c in constants if isinstance(c, Stored) and c.in_model and c.size), None)
    if stored is None or not _MAPS.exists():
        return None
    address = stored.elements.ctypes.data
    for line in _MAPS.read_bytes().split(b"\n")[:-1]:
        span, permissions, *_ = line.split()
        if permissions == _REREADABLE:
            start, end = (int(number, 16) for number in span.split(b"-"))
            if start <= address < end:
                return MappedFile(start, end - start)
    return None
