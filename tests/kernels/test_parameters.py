import struct

from hypothesis import example, given, settings
from hypothesis import strategies as st

from tflite_gl.kernels.codegen.parameters import Divisor, pack


@settings(max_examples=2000)
@given(st.integers(0, 2**31 - 1), st.integers(1, 2**31 - 1) | st.integers(1, 5000))
@example(2**31 - 1, 1)
@example(2**31 - 1, 7)
def test_a_divisor_divides_exactly(number, divisor):
    _, multiplier, shift = struct.unpack("=iIi4x", Divisor(divisor).pack())
    assert ((number * multiplier >> 32) + number) % 2**32 >> shift == number // divisor


def test_members_are_aligned_as_std140_says():
    declarations, block = pack({"a": 1, "b": (2, 3), "c": (4, 5, 6), "d": 7})
    assert [kind for kind, _ in declarations] == ["int", "ivec2", "ivec3", "int"]
    assert struct.unpack("=8i", block) == (1, 0, 2, 3, 4, 5, 6, 7)
