import struct

import numpy as np
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tflite_gl.kernels.codegen.parameters import Divisor, Parameters


def words_of(**values):
    parameters = Parameters(all_constant=False, one_kind_of_divisor=False)
    for name, value in values.items():
        parameters.add(name, value)
    return parameters.packed()


@settings(max_examples=2000)
@given(st.integers(0, 2**31 - 1), st.integers(1, 2**31 - 1) | st.integers(1, 5000))
@example(2**31 - 1, 1)
@example(2**31 - 1, 7)
def test_a_divisor_divides_exactly(number, divisor):
    _, multiplier, shift = struct.unpack("=iIi4x", words_of(size=Divisor(divisor)))
    assert ((number * multiplier >> 32) + number) % 2**32 >> shift == number // divisor


def test_a_small_divisor_divides_exactly_even_where_products_are_truncated():
    for divisor in (1, 3, 7, 41, 224, 257, 65535, 2**21 - 1):
        value, inverse = struct.unpack("=if8x", words_of(size=Divisor(divisor, 2**21)))
        numbers = np.arange(2**21)
        nearest = (numbers.astype(np.float32) + np.float32(0.5)) * np.float32(inverse)
        for product in (nearest, np.nextafter(nearest, np.float32(0))):
            assert np.array_equal(product.astype(int), numbers // value)


def test_numbers_are_packed_into_whole_vectors():
    assert struct.unpack("=8i", words_of(a=1, b=(2, 3), c=(4, 5, -6))) == (1, 2, 3, 4, 5, -6, 0, 0)
