"""Reads private members of TFLite's C++ objects, for facts that its C interface omits."""

import ctypes
from ctypes import Structure, c_size_t, c_uint8

from tflite_gl.abi import structs

_WORD = ctypes.sizeof(c_size_t)
# In every known runtime the flag is six words after the context. The object extends far beyond the
# words that are searched.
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
    """Returns a subgraph's inputs and outputs in order, or None if the layout is unknown.

    The context is a member of `tflite::Subgraph`. Soon after it come a flag and three vectors of
    tensor indices, which every standard library lays out as three pointers each. No pointer is
    followed until all of them look valid.
    """
    start = ctypes.addressof(context) + ctypes.sizeof(context)
    for address in range(start, start + _WORDS_SEARCHED * _WORD, _WORD):
        members = _Members.from_address(address)
        vectors = members.inputs, members.outputs, members.variables
        if members.consistent == 1 and all(vector.is_plausible for vector in vectors):
            return members.inputs.values, members.outputs.values
    return None


def points_to_context(interpreter: int, context: int) -> bool:
    """Returns whether `context` belongs to the first subgraph of a `tflite::Interpreter`.

    That pointer is one of the interpreter's first members.
    """
    return context in (c_size_t * _LEADING_WORDS).from_address(interpreter)[:]
