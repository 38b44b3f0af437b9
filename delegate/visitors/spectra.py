"""Visitors for Fourier transforms, audio features, and the parts of complex numbers."""

import math
from dataclasses import dataclass

import numpy as np

from tflite_gl.abi.named_options import read_named
from tflite_gl.dispatcher.node import Node
from tflite_gl.dispatcher.table import COMPLEX, FLOAT, visits
from tflite_gl.errors import require
from tflite_gl.graph.algebra import fail_if, matmul
from tflite_gl.graph.movement import pad, pad_axis
from tflite_gl.graph.value import Value
from tflite_gl.kernels.logical.functions import Function
from tflite_gl.kernels.logical.tensor import FLOAT32, INT32
from tflite_gl.kernels.logical.views import strided
from tflite_gl.numerics.complex_numbers import imaginary_part, magnitude, real_part
from tflite_gl.numerics.floats import divide, larger
from tflite_gl.numerics.fourier import real_transform_2d

_LONGEST_WINDOW, _MAX_BANDS = 2**20, 2**10
_MIN_BAND = 1e-12


@visits("RFFT2D", FLOAT, inputs=2, limits="constant lengths, which are powers of two as on the CPU")
def visit_rfft_2d_operator(node: Node) -> Value:
    """Builds a real 2-D FFT, after cropping or zero-padding the last two axes to the FFT size."""
    x, lengths = node.input(0), node.integers(1, "list of lengths")
    require(x.rank >= 2 and len(lengths) == 2, "it does not have two axes and their lengths")
    (height, width), batch = lengths, x.shape[:-2]
    are_powers = height > 0 and width > 1 and height.bit_count() == width.bit_count() == 1
    require(are_powers, f"its lengths {lengths} are not powers of two, or the second is 1")
    x = pad(x, [(0, n - size) for n, size in zip((*batch, height, width), x.shape, strict=True)])
    spectra = real_transform_2d(x.reshape(math.prod(batch), height, width))
    return spectra.reshape(*batch, *spectra.shape[1:])


@visits("REAL IMAG", COMPLEX)
def visit_part_operator(node: Node) -> Value:
    return (real_part if node.op == "REAL" else imaginary_part)(node.input(0))


@visits("COMPLEX_ABS", COMPLEX)
def visit_complex_abs_operator(node: Node) -> Value:
    return magnitude(node.input(0))


@dataclass(frozen=True)
class _SpectrogramOptions:
    window_size: int
    stride: int
    magnitude_squared: bool


@visits("AudioSpectrogram", FLOAT, custom=True)
def visit_audio_spectrogram_operator(node: Node) -> Value:
    """Turns [samples, channels] into [channels, frames, frequencies], using a Hann window."""
    x, options = node.input(0), read_named(_SpectrogramOptions, node.info.custom_options)
    size, stride = options.window_size, options.stride
    require(x.rank == 2, "it needs a 2-D input")
    require(1 < size <= _LONGEST_WINDOW and stride > 0, "its window is invalid")
    (samples, channels), length = x.shape, 1 << (size - 1).bit_length()
    count = max((samples - size) // stride + 1, 0)
    shape = channels, count, size
    frames = x.view(strided(shape, (1, min(stride, samples) * channels, channels)), shape)
    frames = pad_axis(frames * np.hanning(size + 1)[:-1], 2, 0, length - size)
    sizes = magnitude(real_transform_2d(frames.reshape(channels * count, 1, length)))
    sizes = sizes.reshape(channels, count, length // 2 + 1)
    return sizes * sizes if options.magnitude_squared else sizes


@dataclass(frozen=True)
class _MfccOptions:
    lower_frequency_limit: int
    upper_frequency_limit: int
    filterbank_channel_count: int
    dct_coefficient_count: int


@visits("Mfcc", FLOAT, inputs=2, custom=True)
def visit_mfcc_operator(node: Node) -> Value:
    """Builds MFCCs: the cosine transform of the logarithms of triangular mel bands."""
    (powers, rate), options = node.inputs, read_named(_MfccOptions, node.info.custom_options)
    low, high = options.lower_frequency_limit, options.upper_frequency_limit
    bands, coefficients = options.filterbank_channel_count, options.dct_coefficient_count
    require(powers.rank == 3 and powers.shape[2] > 1, "it needs a 3-D spectrogram")
    require((rate.size, rate.dtype) == (1, INT32), "its sample rate is not one int32")
    require(0 <= low < high and 0 < coefficients <= bands <= _MAX_BANDS, "its bands are invalid")
    bins, rate = np.arange(powers.shape[2]), rate.reshape().astype(FLOAT32)
    step = divide(rate, 2 * bins[-1])
    fail_if(step * len(bins) <= high, "the bands reach past the spectrogram")
    is_used = (step * (bins - 0.5) > low) & (step * bins <= high)

    # Each bin's position is in units of the bands' spacing, with the first band's centre at 0.
    mels = (divide(step * bins + 700, low + 700)).apply(Function.LOGARITHM_EXACTLY)
    places = mels * ((bands + 1) / math.log((high + 700) / (low + 700))) - 1
    distances = (places.reshape(len(bins), 1) - np.arange(bands)).apply(Function.ABS)
    sizes = is_used.choose(powers.apply(Function.SQUARE_ROOT), 0)
    sums = matmul(sizes, larger(1 - distances, 0)).clip(_MIN_BAND, np.inf)
    angles = np.outer(np.arange(bands) + 0.5, np.arange(coefficients)) * (np.pi / bands)
    cosines = node.builder.constant(np.cos(angles) * math.sqrt(2 / bands), FLOAT32)
    return matmul(sums.apply(Function.LOGARITHM_EXACTLY), cosines)
