"""Tests Fourier transforms of each kind of length, and the ops that models apply after them."""

import numpy as np
import pytest

from kit.data import values
from kit.models import Graph, const, result, single
from support.cases import CASES
from support.running import check, delegated, dispatches, run


def transform(x, lengths):
    return single("RFFT2D", x, lengths, out=result("complex64"))


@pytest.mark.parametrize(
    ("shape", "lengths"),
    [
        ((1, 2), [1, 2]),
        ((3, 1, 3), [1, 4]),
        ((2, 5, 1, 400), [1, 512]),
        ((5, 1, 1500), [1, 1024]),
        ((1, 2**17), [1, 2**17]),
        ((3, 37, 11), [32, 16]),
        ((2, 9, 70), [16, 64]),
    ],
)
def test_lengths(shape, lengths):
    check(transform(values(shape), lengths), tolerance=1e-6)


def test_sixteen_times_the_length_takes_two_more_passes_of_the_same_programs():
    short, long = (dispatches(transform(values((3, 1, n)), [1, n])) for n in (128, 2048))
    assert len(long) == len(short) + 2 <= 9
    assert len({each.shader for each in long}) == len({each.shader for each in short})


def test_a_nan_stays_in_its_own_frame():
    x = values((5, 1, 16))
    x[1, 0, 3] = np.nan
    (spectra,) = run(delegated(transform(x, [1, 16])), [x])
    assert np.isnan(spectra[1]).all()
    np.testing.assert_allclose(spectra[[0, 2, 3, 4]], np.fft.rfft(x[[0, 2, 3, 4]]), atol=1e-5)


@pytest.mark.parametrize("lengths", [[1, 16], [4, 8]])
def test_the_phase_of_a_negative_real_frequency_is_the_cpus(lengths):
    graph = Graph()
    spectra = graph.op("RFFT2D", values((7, *lengths)), lengths, out=result("complex64"))
    graph.op("ATAN2", *(graph.op(part, spectra, out=result()) for part in ("IMAG", "REAL")))
    check(graph)


def test_half_precision_does_not_reach_a_spectrum():
    graph = Graph()
    spectra = graph.op("RFFT2D", values((3, 1, 64), low=0) * 3e4, [1, 64], out=result("complex64"))
    graph.op("COMPLEX_ABS", spectra, out=result())
    check(graph, precision="fp16")


@pytest.mark.parametrize("dtype", ["float32", "int32", "uint8", "bool"])
def test_casts_to_and_from_complex(dtype):
    check(single("CAST", values((3, 5), dtype), out=result("complex64")))
    check(single("CAST", values((3, 5), "complex64").round() + 2, out=result(dtype)))


@pytest.mark.parametrize("shape", [(), (5,)])
def test_a_product_with_a_complex_constant(shape):
    check(single("MUL", values((3, 5), "complex64"), const(values(shape, "complex64"))))


def test_a_magnitude_whose_square_overflows():
    check(single("COMPLEX_ABS", np.complex64([3e30 + 4e30j, -1e30j]), out=result()))


@pytest.mark.parametrize("form", [{"squared": True}, {"samples": 27}, {"samples": 26}])
def test_spectrograms(form):
    check(CASES["AudioSpectrogram"]("AudioSpectrogram", "float32", **form).graph)


@pytest.mark.parametrize("rate", [8000, 44100])
def test_cepstra_at_a_constant_rate(rate):
    graph = CASES["Mfcc"]("Mfcc", "float32", rate).graph
    graph.feeds[0][:] = values(graph.feeds[0].shape, low=0, high=90) ** 3
    graph.feeds[0][0, 0] = 0
    check(graph)
