"""A random graph under construction, with helpers for the nodes that many steps add."""

import math
import random

import numpy as np

from kit.data import QUANTIZED, tensor, values
from kit.models import Graph, T, const

# Most of these fill whole texels, which lets the compiler drop a copy.
CHANNELS = (4, 8, 8, 12, 16, 1, 3, 6)
SIZES = (1, 1, 2, 3, 4, 5)
# The tests exclude this op, so its nodes run on the CPU.
CPU_OP = "MIRROR_PAD"
_MAX_ELEMENTS = 6000


class Draft(random.Random):
    """A random graph under construction. Every tensor in it declares its true shape."""

    def __init__(self, seed, dtype):
        super().__init__(seed)
        self.dtype, self.graph, self.known = dtype, Graph(), []
        self.start = Graph(outputs=[])
        """The subgraph that gives the variables their first values."""

    def chance(self, probability):
        return self.random() < probability

    def data(self, shape, dtype=None, low=None, high=None):
        return values(tuple(shape), dtype or self.dtype, low, high, self.randrange(1000))

    def input(self, shape):
        return tensor(tuple(shape), self.dtype, seed=self.randrange(1000))

    def constant(self, shape, like):
        return T(self.data(shape), like.scale, like.zero, constant=True)

    def recent(self):
        small = [t for t in self.known if math.prod(t.shape) <= _MAX_ELEMENTS]
        return self.choice(small[-1:] if self.chance(0.6) else small[-5:])

    def quantization(self, like):
        """Returns a scale and zero point.

        They are usually those of `like`, so that joins can occur.
        """
        if like.scale is None or self.chance(0.7):
            return {"scale": like.scale, "zero": like.zero}
        scale, zero = QUANTIZED[self.dtype]
        return {"scale": scale * self.choice([1, 1.37]), "zero": zero}

    def node(self, name, shape, *inputs, like=None, **options):
        """Adds a node whose output has its first input's type and quantization."""
        out = (like or inputs[0]).like(shape=tuple(shape))
        self.known.append(self.graph.op(name, *inputs, out=out, **options))
        return out

    def computed(self, name, shape, *inputs, **options):
        """Adds a node whose output may have a new scale."""
        like = inputs[0].like(**self.quantization(inputs[0]))
        return self.node(name, shape, *inputs, like=like, **options)

    def binary(self, name, a, b, **options):
        return self.computed(name, np.broadcast_shapes(a.shape, b.shape), a, b, **options)

    def scalar(self, number):
        return const(number, np.float32)

    def reshape(self, x, shape):
        return x if x.shape == tuple(shape) else self.node("RESHAPE", shape, x, list(shape))

    def transpose(self, x, order):
        return self.node("TRANSPOSE", [x.shape[axis] for axis in order], x, list(order))

    def cut(self, x, axis, start, size):
        shape, starts = resized(x.shape, axis, size), resized([0] * len(x.shape), axis, start)
        return self.node("SLICE", shape, x, list(starts), list(shape))

    def concatenate(self, pieces, axis):
        shape = resized(pieces[0].shape, axis, sum(piece.shape[axis] for piece in pieces))
        return self.node("CONCATENATION", shape, *pieces, axis=axis)

    def with_rank(self, x, rank):
        padded = (1,) * rank + x.shape
        return self.reshape(x, (math.prod(padded[: 1 - rank]), *padded[1 - rank :]))

    def axis_of(self, x):
        """Picks a random axis. About half of the time it is the last one."""
        return len(x.shape) - 1 if self.chance(0.4) else self.randrange(len(x.shape))


def resized(shape, axis, size):
    return tuple(size if a == axis % len(shape) else n for a, n in enumerate(shape))
