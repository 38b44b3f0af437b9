"""Defines the records that are passed as variables to several shader templates."""

from typing import Literal, NamedTuple

from tflite_gl.kernels.logical.tensor import ceil_div


class WeightsFormat(NamedTuple):
    """Describes to shaders/weights.glsl how a GEMM's weights are packed and read.

    In the fields' names, a step is one iteration of the inner loop over the input channels (K).
    """

    encoding: Literal["plain", "half", "signed", "unsigned"]
    bits: int
    per_word: int
    step_depth: int
    """The number of input channels that one iteration of the inner loop covers."""
    step_words: int
    interleave: int
    word_type: str
    has_block_scales: bool
    is_ragged: bool
    """Whether the inner loop's last iteration reaches past the stored weights.

    The shader then masks those reads. Only packed weights are padded with zeros along K.
    """
    may_overhang: bool
    """Whether the shader may safely read weights past the last output channel, without clamping."""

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
