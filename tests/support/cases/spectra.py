"""Test cases for Fourier transforms and complex numbers."""

import numpy as np
from flatbuffers import flexbuffers

from kit.data import tensor, values
from kit.models import result, single
from support.cases.registry import SHAPE, Case, case


@case("RFFT2D")
def _transform(op, dtype):
    return Case(single(op, tensor(SHAPE), [4, 8], out=result("complex64")))


@case("REAL IMAG COMPLEX_ABS")
def _part(op, dtype):
    return Case(single(op, tensor(SHAPE, dtype), out=result()))


RATE = np.int32(16000)


def _custom(op, *inputs, **options):
    return Case(single(op, *inputs, custom=bytes(flexbuffers.Dumps(options))))


@case("AudioSpectrogram")
def _spectrogram(op, dtype, squared=False, samples=101):
    return _custom(op, tensor((samples, 3)), window_size=27, stride=11, magnitude_squared=squared)


@case("Mfcc")
def _mfcc(op, dtype, rate=RATE):
    limits = {"lower_frequency_limit": 20, "upper_frequency_limit": 4000}
    counts = {"filterbank_channel_count": 13, "dct_coefficient_count": 7}
    return _custom(op, values((2, 3, 129), low=0, high=1) ** 40, rate, **limits, **counts)
