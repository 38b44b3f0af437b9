"""Defines the records that several templates read as part of a shader's variant."""

from typing import Literal, NamedTuple

from tflite_gl.kernels.logical.tensor import ceil_div


class WeightsFormat(NamedTuple):
    """Describes packed weights to shaders/weights.glsl. A step is one trip of an inner loop."""

    encoding: Literal["plain", "half", "signed", "unsigned"]
    bits: int
    per_word: int
    step_depth: int
    """How many weights of each output one step uses."""
    step_words: int
    interleave: int
    word_type: str
    has_block_scales: bool
    is_ragged: bool
    """Whether the last step reaches past the depth, where only packed weights hold zeros."""
    may_overhang: bool
    """Whether a tile's slices past the last output may be read."""

    @property
    def step_slices(self) -> int:
        return ceil_div(self.step_depth, 4)

    @property
    def steps_in_word(self) -> int:
        return max(self.per_word // (4 * self.step_slices), 1)

    @property
    def step_rows(self) -> int:
        return ceil_div(self.step_words, self.interleave)


class Tile(NamedTuple):
    pixels: int
    slices: int

    def halved(self) -> "Tile":
        pixels, slices = self
        return Tile(ceil_div(pixels, 2), slices) if pixels > slices else Tile(pixels, slices // 2)


class RowStatistic(NamedTuple):
    """Describes one statistic of a row to shaders/row_statistics.glsl."""

    name: str
    type: str
    combine: str | None
    total_type: str | None
