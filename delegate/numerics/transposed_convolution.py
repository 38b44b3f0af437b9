"""Computes a transposed convolution as ordinary convolutions.

An output position modulo the stride is a *phase*. Each phase uses a different subset of the
filter's positions, its *taps*. Phases that read the same inputs become the channels of one
convolution, and are then interleaved into the image. No subset is padded with zero weights, since
multiplying by those would spread a NaN.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np

from tflite_gl.errors import require
from tflite_gl.graph.algebra import convolve
from tflite_gl.graph.movement import concatenate, cut, transpose
from tflite_gl.graph.value import Value
from tflite_gl.kernels.logical.tensor import Shape, accumulator, ceil_div
from tflite_gl.kernels.logical.views import strided, strides_of
from tflite_gl.kernels.logical.window import Window

_LARGEST_STRIDE = 2**16


class _Phases(NamedTuple):
    """A group of adjacent phases along one axis, which all read the same input pixels.

    A phase is an output position modulo the stride.
    """

    distances: tuple[int, ...]
    """How far back each input pixel that these phases read lies, the farthest first."""
    taps: list[list[int]]
    """For each phase, the filter position that it applies to each input pixel in `distances`."""


def convolve_transposed(
    x: Value, weights: Value, forward: Window, size: Shape, zero_point: int = 0
) -> Value:
    """Computes a transposed convolution whose output has the spatial size `size`.

    `forward` is the window of the convolution that is being transposed. The weights are [output
    channels, *filter size, input channels].
    """
    require(x.shape[-1] == weights.shape[-1], "its weights do not fit its input")
    require(max(forward.stride) <= _LARGEST_STRIDE, "its stride is too large")
    skipped, cropped = zip(*map(divmod, forward.padding, forward.stride), strict=True)
    counts = tuple(
        ceil_div(before + n, step)
        for before, n, step in zip(cropped, size, forward.stride, strict=True)
    )
    rank, batch, outputs = len(size), x.shape[0], weights.shape[0]
    runs = list(map(_phases, forward.size, forward.stride, forward.dilation))

    def sums_of(chosen: tuple[_Phases, ...]) -> Value:
        """Returns the convolution's sums, as [batch, count, phase, ..., outputs].

        `chosen` selects one group of phases on each of the leading spatial axes. On the remaining
        axes, the result covers all the phases.
        """
        if len(chosen) < rank:
            parts = [sums_of((*chosen, run)) for run in runs[len(chosen)]]
            return concatenate(parts, 2 + 2 * len(chosen))
        shape = (batch, *counts, *(len(run.taps) for run in chosen), outputs)
        if all(run.distances for run in chosen):
            window = _window(chosen, skipped, counts)
            sums = convolve(x, _arranged(weights, chosen), window, zero_point).reshape(*shape)
        else:
            sums = x.builder.constant(0, accumulator(x.dtype)).broadcast_to(shape)
        interleaved = (a for axis in range(1, rank + 1) for a in (axis, axis + rank))
        return transpose(sums, (0, *interleaved, 2 * rank + 1))

    whole = [count * step for count, step in zip(counts, forward.stride, strict=True)]
    kept = [range(before, before + n) for before, n in zip(cropped, size, strict=True)]
    return cut(sums_of(()).reshape(batch, *whole, outputs), [range(batch), *kept, range(outputs)])


def _phases(size: int, stride: int, dilation: int) -> list[_Phases]:
    taps_by_phase: list[list[int]] = [[] for _ in range(stride)]
    for tap in reversed(range(size)):
        taps_by_phase[tap * dilation % stride].append(tap)
    runs = itertools.groupby(
        taps_by_phase, lambda taps: tuple(t * dilation // stride for t in taps)
    )
    return [_Phases(distances, list(taps)) for distances, taps in runs]


def _window(runs: tuple[_Phases, ...], skipped: Shape, counts: Shape) -> Window:
    distances = [run.distances for run in runs]
    return Window(
        size=tuple(map(len, distances)),
        stride=(1,) * len(runs),
        dilation=tuple(d[0] - d[1] if len(d) > 1 else 1 for d in distances),
        padding=tuple(d[0] - first for d, first in zip(distances, skipped, strict=True)),
        output_size=counts,
    )


def _arranged(weights: Value, runs: tuple[_Phases, ...]) -> Value:
    """Returns the weights for one group of phases on each axis, laid out for a convolution.

    The shape is [1, filter positions, depth, phases * outputs]. The filter positions are evenly
    spaced across both inputs and phases, so the result is only a view.
    """
    output_stride, *strides, _ = strides_of(weights.shape)
    outputs, depth, offset = weights.shape[0], weights.shape[-1], 0
    by_input, by_phase = list[tuple[int, int]](), list[tuple[int, int]]()
    for run, stride in zip(runs, strides, strict=True):
        taps = np.array(run.taps) * stride
        offset += int(taps[0, 0])
        for axes, line in ((by_input, taps[0]), (by_phase, taps[:, 0])):
            axes.append((len(line), int(line[1] - line[0]) if len(line) > 1 else 0))
    sizes, steps = zip(*by_input, (depth, 1), *by_phase, (outputs, output_stride), strict=True)
    shape = 1, math.prod(sizes[: len(runs)]), depth, math.prod(sizes[len(runs) + 1 :])
    return weights.view(strided(sizes, steps, offset), shape)
