"""Packs a GEMM's weights into words.

Packed weights are a tensor like any other: a row for each word of depth, and a channel for each
output. A 32-bit word holds as many neighbours along the depth as fit, lowest bits first, just as
a model's file does. In a buffer, a slice's words for four weights are interleaved in a row, so
one address and one cache line serve them all. Every kernel shares the same packing.
"""

import math
from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from tflite_gl.kernels.logical.constants import Joined, Stored
from tflite_gl.kernels.logical.recipe import Constant
from tflite_gl.kernels.logical.tensor import (
    Array,
    DType,
    Shape,
    ceil_div,
)
from tflite_gl.kernels.logical.views import permuted


@dataclass(frozen=True, eq=False)
class Packed(Constant):
    """Packed weights, in the order [groups, taps, rows, slices, interleave, 4]."""

    weights: Constant
    shape: Shape
    """The shape before packing: [groups, taps, depth, outputs]."""
    dtype: DType
    """The type in which each weight is stored."""
    bits: int
    word: DType
    padded_depth: int
    interleave: int

    def values(self) -> Array:
        return self._by_word().ravel()

    def copy_to(self, rows: Array) -> None:
        """Writes the words into `rows`, with no copy in between if they are the model's bytes."""
        words = self._by_word()
        rows.reshape(words.shape)[:] = words

    def _by_word(self) -> Array:
        groups, _, _, outputs = self.shape
        # This is TFLite's own order, so it undoes the transposes of the model's bytes.
        by_output = self.weights.viewed(permuted(self.shape, (0, 3, 1, 2)))
        words: Array = self._words(by_output).view(self.word)
        words = words.reshape(groups, outputs, -1)
        if outputs % 4:
            words = np.pad(words, ((0, 0), (0, -outputs % 4), (0, 0)))
        slices = words.reshape(groups, ceil_div(outputs, 4), 4, -1, self.interleave)
        return slices.transpose(0, 3, 1, 4, 2)

    def _words(self, by_output: Constant) -> Array:
        if isinstance(by_output, Joined):
            return np.concatenate([self._words(piece).view(np.uint8) for piece in by_output.pieces])
        depth = self.shape[2]
        is_narrow = isinstance(by_output, Stored) and by_output.bits == self.bits
        if is_narrow and depth == self.padded_depth:
            assert isinstance(by_output, Stored)
            return by_output.elements[: by_output.size * self.bits // 8]
        lines = by_output.values().astype(self.dtype, copy=False).reshape(-1, depth)
        if depth < self.padded_depth:
            lines = np.pad(lines, ((0, 0), (0, self.padded_depth - depth)))
        if self.bits >= 8:
            return lines.ravel()
        fields = lines.view(np.uint8).reshape(-1, 8 // self.bits) & (2**self.bits - 1)
        shifts = np.arange(0, 8, self.bits, dtype=np.uint8)
        return np.asarray(np.bitwise_or.reduce(fields << shifts, axis=1))

    @property
    def key(self) -> Hashable:
        packing = self.dtype, self.bits, self.word, self.interleave
        return "packed", self.weights.key, self.shape, packing

    @property
    def magnitude(self) -> float:
        return math.inf
