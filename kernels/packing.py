"""Packs a GEMM's weights into 32-bit words, in the one layout that all kernels share.

A word holds as many consecutive weights along the depth (K) as fit, lowest bits first, just as a
model's file does. The packed weights are an ordinary tensor, with a row for each word along the
depth and a channel for each output. In a buffer, the words that hold four consecutive depths of an
output slice are interleaved in one row, so one address and one cache line serve them all.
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
    """A GEMM's weights packed into words, ordered as [groups, taps, rows, slices, interleave, 4].

    `taps` is the number of filter positions, and `rows` and `interleave` count words along K.
    """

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
        """Writes the packed words into `rows`.

        No intermediate copy is made if the model's own bytes already form the words.
        """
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
