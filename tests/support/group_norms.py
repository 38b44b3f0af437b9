"""Builds group normalization of [batch, height, width, channels], as converters write it."""

import numpy as np

from kit.data import values
from kit.models import const

EPSILON = np.float32(1e-5)


def _moments(graph, grouped, axes):
    mean = graph.op("MEAN", grouped, axes, keepDims=True)
    centred = graph.op("SUB", grouped, mean)
    variance = graph.op("MEAN", graph.op("MUL", centred, centred), axes, keepDims=True)
    return mean, centred, graph.op("RSQRT", graph.op("ADD", variance, const(EPSILON)))


def as_in_torch(graph, x, shape, groups):
    """Adds PyTorch's form: channels first, with the gain and mean folded into a scale and shift."""
    batch, height, width, channels = shape
    per_channel = (1, groups, channels // groups, 1)
    x = graph.op("TRANSPOSE", x, [0, 3, 1, 2])
    grouped = graph.op("RESHAPE", x, [batch, groups, -1, height * width])
    mean, _, inverse = _moments(graph, grouped, [2, 3])
    scale = graph.op("MUL", inverse, const(values(per_channel)))
    shift = graph.op("SUB", const(values(per_channel, seed=1)), graph.op("MUL", mean, scale))
    scale, shift = (graph.op("RESHAPE", each, [batch, channels, 1, 1]) for each in (scale, shift))
    return graph.op("TRANSPOSE", graph.op("ADD", graph.op("MUL", x, scale), shift), [0, 2, 3, 1])


def as_in_keras(graph, x, shape, groups):
    grouped = graph.op("RESHAPE", x, [*shape[:3], groups, -1])
    _, centred, inverse = _moments(graph, grouped, [1, 2, 4])
    x = graph.op("RESHAPE", graph.op("MUL", centred, inverse), list(shape))
    x = graph.op("MUL", x, const(values(shape[-1:])))
    return graph.op("ADD", x, const(values(shape[-1:], seed=1)))
