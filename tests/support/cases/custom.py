"""Test cases for custom ops, which have no reference kernel."""

import struct

import numpy as np
from flatbuffers import flexbuffers

from kit.data import tensor, values, weights_for
from kit.models import VALID, result, single
from support.cases.registry import Case, case


def _windows(x, size):
    """Returns the windows that tile the input, as [batch, *positions, channels, taps]."""
    view = np.lib.stride_tricks.sliding_window_view(x, size, range(1, x.ndim - 1))
    view = view[(slice(None), *(slice(None, None, n) for n in size))]
    return view.reshape(*view.shape[: x.ndim], -1)


@case("AveragePool3D MaxPool3D")
def _pool_3d(op, dtype):
    x, size = tensor((2, 4, 6, 4, 5), dtype), [1, 2, 3, 2, 1]
    builder = flexbuffers.Builder()
    with builder.Map():
        builder.String("data_format", "NDHWC")
        builder.String("padding", "VALID")
        builder.TypedVectorFromElements("ksize", size)
        builder.TypedVectorFromElements("strides", size)
    windows = _windows(x.data.astype(float), size[1:4])
    pooled = windows.max(-1) if op == "MaxPool3D" else windows.mean(-1)
    pooled = np.trunc(pooled + np.copysign(0.5, pooled)) if x.scale else pooled
    return Case(single(op, x, custom=bytes(builder.Finish())), pooled.astype(dtype))


POOL_OPTIONS = struct.pack("<10i", VALID + 1, 3, 2, 3, 2, *[0] * 5)


@case("MaxPoolingWithArgmax2D")
def _pool_with_argmax(op, dtype):
    x = values((2, 4, 6, 5))
    windows = _windows(x, (2, 3))
    expected = [windows.max(-1), (windows.argmax(-1) + 0.1).astype(dtype)]
    return Case(single(op, x, out=[result(), result()], custom=POOL_OPTIONS), expected)


@case("MaxUnpooling2D")
def _unpool(op, dtype):
    x, places = values((2, 2, 2, 5)), values((2, 2, 2, 5), "int32", 0, 5)
    expected = np.zeros((2, 4, 6, 5), dtype)
    for (b, y, column, c), place in np.ndenumerate(places):
        expected[b, 2 * y + place // 3, 3 * column + place % 3, c] = x[b, y, column, c]
    return Case(single(op, x, (places + 0.1).astype(dtype), custom=POOL_OPTIONS), expected)


def resampled(x, warp):
    across = np.maximum(1 - np.abs(warp[..., :1] - np.arange(x.shape[2])), 0)
    down = np.maximum(1 - np.abs(warp[..., 1:] - np.arange(x.shape[1])), 0)
    return np.einsum("bijy,bijx,byxc->bijc", down, across, x)


@case("Resampler")
def _resampler(op, dtype):
    x, warp = values((2, 4, 6, 5)), values((2, 4, 6, 2), low=-2, high=7)
    return Case(single(op, x, warp, custom=b""), resampled(x, warp).astype(dtype))


@case("Convolution2DTransposeBias")
def _transpose_bias(op, dtype):
    x = tensor((2, 4, 5, 6))
    weights, bias = weights_for(x, (3, 3, 2, 6))
    expected = np.zeros((2, 9, 10, 3), dtype) + bias.data
    for y, column in np.ndindex(3, 2):
        expected[:, y : y + 8 : 2, column::2] += x.data @ weights.data[:, y, column].T
    return Case(single(op, x, weights, bias, custom=struct.pack("<3i", 2, 2, 2)), expected)
