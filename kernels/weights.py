"""How a GEMM's weights are packed, and how a shader gets at them.

Packed weights are a tensor like any other: a row for each word of depth, and a channel for each
output. A 32-bit word holds as many neighbours along the depth as fit, lowest bits first, just as
a model's file does. In a buffer, a slice's words for four weights are interleaved in a row, so
one address and one cache line serve them all. Every kernel shares the same packing.
"""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from tflite_gl.kernels.codegen.dispatch import Launch
from tflite_gl.kernels.codegen.types import glsl_type
from tflite_gl.kernels.logical.constants import Joined, Stored
from tflite_gl.kernels.logical.recipe import Constant
from tflite_gl.kernels.logical.tensor import (
    FLOAT16,
    FLOAT32,
    INT32,
    Array,
    DType,
    Shape,
    Tensor,
    ceil_div,
)
from tflite_gl.kernels.logical.views import permuted
from tflite_gl.kernels.storage import Medium, Storage, in_buffer, in_table, in_transposed_table
from tflite_gl.kernels.target import Limits, Target

_WORD_BITS = 32
# A tile that overhangs the last output reads on into the next row, or into these.
_SPARE_TEXELS = 12


@dataclass(frozen=True, eq=False)
class Packed(Constant):
    """[groups, taps, depth, outputs] as words [groups, taps, rows, slices, interleave, 4]."""

    weights: Constant
    shape: Shape
    dtype: DType
    """Of each weight as it is stored."""
    bits: int
    word: DType
    padded_depth: int
    interleave: int

    def values(self) -> Array:
        return self._by_word().ravel()

    def copy_to(self, rows: Array) -> None:
        """Makes no other copy, where the model's own bytes are the words."""
        words = self._by_word()
        rows.reshape(words.shape)[:] = words

    def _by_word(self) -> Array:
        groups, _, _, outputs = self.shape
        # TFLite's own order, in which the views on the model's bytes cancel.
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


class WeightsFormat(NamedTuple):
    """What shaders/weights.glsl needs. A step is one iteration of a kernel's inner loop."""

    encoding: Literal["plain", "half", "signed", "unsigned"]
    bits: int
    per_word: int
    step_depth: int
    """The weights of one output in a step."""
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


def read_weights(
    launch: Launch, weights: Tensor, block_scales: Tensor | None, wanted_depth: int = 4
) -> WeightsFormat:
    """Binds weights [..., depth, outputs]. A step takes `wanted_depth` where that divides them.

    On a GPU it takes no more, even if a word holds more, since each weight needs a register.
    """
    depth, target, storage = weights.shape[-2], launch.target, None
    stored, bits, per_word, padded, interleave = weights, _WORD_BITS, 1, depth, 1
    encoding: Literal["plain", "half", "signed", "unsigned"] = "plain"
    if weights.constant is not None:
        dtype = FLOAT16 if may_store_as_fp16(weights, target) else weights.dtype
        bits = weights.constant.narrow_bits or 8 * dtype.itemsize
        word = _word_for(dtype, target)
        per_word = 8 * word.itemsize // bits
        padded = _rounded_up(depth, max(per_word, 4))
        groups = weights.shape[0] if len(weights.shape) > 2 else 1
        shape = (groups, weights.rows // (groups * depth), depth, weights.channels)
        rows = weights.rows // depth * padded // per_word
        if _goes_in_buffer(rows * weights.slices, target):
            interleave = ceil_div(4, per_word)
        words = (rows // interleave, 4 * interleave * weights.slices)
        packed = Packed(weights.constant, shape, dtype, bits, word, padded, interleave)
        stored = Tensor(words, word, packed)
        storage = _storage_of(stored, target)
        if per_word > 1:
            encoding = "half" if dtype == FLOAT16 else "signed" if dtype.kind == "i" else "unsigned"
    launch.interface.read("weights", stored, storage)
    step_depth, block = 4 if target.family.has_register_pressure else max(per_word, 4), depth
    if block_scales is not None:
        block = weights.rows // block_scales.rows
        launch.reads_table(block_scales=block_scales)
    if step_depth < wanted_depth and block % wanted_depth == 0:
        step_depth = wanted_depth
    launch.uniforms(
        tap_rows=padded // (per_word * interleave),
        last_weights_slice=weights.slices - 1,
        last_tap_row=padded // (per_word * interleave) - 1,
        block_shift=max(block // step_depth, 1).bit_length() - 1,
    )
    step_depth = min(step_depth, depth) if depth < 4 else step_depth
    return WeightsFormat(
        encoding=encoding,
        bits=bits,
        per_word=per_word,
        step_depth=step_depth,
        step_words=ceil_div(step_depth, per_word),
        interleave=interleave,
        word_type=glsl_type(stored.dtype),
        has_block_scales=block_scales is not None,
        is_ragged=padded % step_depth != 0 and depth > 4,
        may_overhang=storage is not None and storage.is_buffer,
    )


def _rounded_up(number: int, unit: int) -> int:
    return ceil_div(number, unit) * unit


def _word_for(dtype: DType, target: Target) -> DType:
    is_native = target.family.unpacks_fp16_slowly and target.tuning.weight_storage == "texture"
    return dtype if dtype == FLOAT32 or (dtype == FLOAT16 and is_native) else INT32


def may_store_as_fp16(weights: Tensor, target: Target) -> bool:
    if weights.dtype != FLOAT32 or not target.stores_fp16 or weights.constant is None:
        return False
    constant, half = weights.constant, np.finfo(FLOAT16)
    return constant.is_from_model and 16 * float(half.tiny) < constant.magnitude <= float(half.max)


def _goes_in_buffer(texels: int, target: Target) -> bool:
    is_wanted = target.tuning.weight_storage in ("buffer", "shared")
    return is_wanted and texels + _SPARE_TEXELS <= Limits().tensor_texels


def _storage_of(packed: Tensor, target: Target) -> Storage:
    wanted, limits = target.tuning.weight_storage, target.limits
    texels, block_texels = packed.texels + _SPARE_TEXELS, limits.uniform_block_bytes // 16
    if wanted == "uniform_block" and texels <= block_texels:
        return in_buffer(packed, Medium.UNIFORM_BLOCK, block_texels)
    if _goes_in_buffer(packed.texels, target):
        return in_buffer(packed, Medium.BUFFER, texels)
    return (in_table if target.family.has_tiled_caches else in_transposed_table)(packed, limits)
