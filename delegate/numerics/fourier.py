"""Computes the Fourier transform of real values."""

import numpy as np

from tflite_gl.graph.movement import cut_axis, swap_last
from tflite_gl.graph.value import Value
from tflite_gl.kernels.logical.functions import Function
from tflite_gl.kernels.logical.operations import Fourier, roots_of_unity
from tflite_gl.numerics.complex_numbers import complex_of, imaginary_part, real_part


def real_transform_2d(x: Value) -> Value:
    """Computes NumPy's `rfft2` of [batch, height, width]. Both sizes must be powers of two."""
    batch, height, width = x.shape
    # The kernel transforms along the rows' axis, so a texel's four channels run in parallel.
    columns = _real_transform(swap_last(x.reshape(batch * height, width)))
    spectrum = _transform(swap_last(columns).reshape(batch, height, width // 2 + 1))
    # These entries are real. TFLite's kernel gives them an imaginary part of -0.0, which decides
    # their phase.
    is_real = np.logical_and.outer(
        *(np.arange(n) * 2 % m == 0 for n, m in ((height, height), (width // 2 + 1, width)))
    )
    imaginary = x.builder.constant(is_real).choose(-0.0, imaginary_part(spectrum))
    return complex_of(real_part(spectrum), imaginary)


def _transform(x: Value) -> Value:
    return x.builder.add(Fourier(x.tensor)) if x.shape[1] > 1 else x


def _real_transform(x: Value) -> Value:
    """Transforms real [length, channels] along its first axis.

    It uses a complex transform of half the length, with the odd rows as the imaginary parts.
    """
    length, channels = x.shape
    half = length // 2
    even, odd = (cut_axis(x, 0, range(first, length, 2)) for first in (0, 1))
    mixed = _transform(complex_of(even, odd).reshape(1, half, channels))
    twice = mixed.broadcast_to((2, half, channels)).reshape(length, channels)
    own, mirrored = (cut_axis(twice, 0, range(half + 1)[::way]) for way in (1, -1))
    twiddles = 1j * roots_of_unity(np.arange(half + 1)[:, None], length)
    return own * ((1 - twiddles) / 2) + mirrored.apply(Function.CONJUGATE) * ((1 + twiddles) / 2)
