"""The two things that TFLite's C interface keeps to itself, read from its C++ objects' members."""

import ctypes
from ctypes import Structure, c_size_t, c_uint8

from tflite_gl.abi import structs

_WORD = ctypes.sizeof(c_size_t)
# The flag is six words after the context in every known runtime, and the class goes on far longer.
_WORDS_SEARCHED = 24
_LEADING_WORDS = 4
_LONGEST_VECTOR = 2**24


class _IntVector(Structure):
    _fields_ = (("begin", c_size_t), ("end", c_size_t), ("end_of_storage", c_size_t))

    @property
    def is_plausible(self) -> bool:
        if not self.begin:
            return not self.end and not self.end_of_storage
        aligned = self.begin % _WORD == self.end % 4 == self.end_of_storage % 4 == 0
        ordered = 2**16 <= self.begin <= self.end <= self.end_of_storage
        return bool(aligned and ordered and self.end_of_storage - self.begin < _LONGEST_VECTOR)

    @property
    def values(self) -> tuple[int, ...]:
        return tuple(memoryview(ctypes.string_at(self.begin, self.end - self.begin)).cast("i"))


class _Members(Structure):
    _fields_ = (
        ("consistent", c_uint8),
        ("inputs", _IntVector),
        ("outputs", _IntVector),
        ("variables", _IntVector),
    )


def find_endpoints(context: structs.Context) -> tuple[tuple[int, ...], tuple[int, ...]] | None:
    """A subgraph's inputs and outputs in their order, or None in a runtime laid out otherwise.

    The context is a member of `tflite::Subgraph`. Soon after it come a flag and three vectors of
    tensor indices, which every standard library lays out as three pointers each. No pointer is
    followed until all of them fit.
    """
    start = ctypes.addressof(context) + ctypes.sizeof(context)
    for address in range(start, start + _WORDS_SEARCHED * _WORD, _WORD):
        members = _Members.from_address(address)
        vectors = members.inputs, members.outputs, members.variables
        if members.consistent == 1 and all(vector.is_plausible for vector in vectors):
            return members.inputs.values, members.outputs.values
    return None


def points_to_context(interpreter: int, context: int) -> bool:
    """Whether a `tflite::Interpreter` has this first subgraph. The pointer is among its first."""
    return context in (c_size_t * _LEADING_WORDS).from_address(interpreter)[:]
