"""The fast Walsh-Hadamard transform."""

import functools
import math

import numpy as np

from tflite_gl.graph.algebra import matmul
from tflite_gl.graph.movement import swap_last
from tflite_gl.graph.value import Value
from tflite_gl.kernels.logical.tensor import FLOAT32, ceil_div

_MAX_BITS_AT_ONCE = 5


def hadamard(x: Value, size: int) -> Value:
    """Applies the orthonormal Walsh-Hadamard transform to each group of `size` adjacent elements.

    `size` is a power of two. The Hadamard matrix is the Kronecker product of smaller ones, and each
    takes one matmul. That transforms the lowest bits of an element's index in its group, and a
    transpose then makes them the highest bits.
    """
    shape, runs, bits = x.shape, x.size // size, size.bit_length() - 1
    rounds = ceil_div(bits, _MAX_BITS_AT_ONCE)
    for number in range(rounds):
        count = (bits + number) // rounds
        signs = functools.reduce(np.kron, [np.array([[1, 1], [1, -1]])] * count)
        parts = x.reshape(runs, size >> count, 1 << count)
        x = swap_last(matmul(parts, x.builder.constant(signs, FLOAT32)))
    return x.reshape(*shape) * (1 / math.sqrt(size))
