"""Chooses the format and the storage of a GEMM's weights, and binds them to a shader."""

from typing import Literal

import numpy as np

from tflite_gl.kernels.codegen.launch import Launch
from tflite_gl.kernels.codegen.types import glsl_type
from tflite_gl.kernels.codegen.variants import WeightsFormat
from tflite_gl.kernels.logical.tensor import (
    FLOAT16,
    FLOAT32,
    INT32,
    DType,
    Tensor,
    ceil_div,
)
from tflite_gl.kernels.packing import Packed
from tflite_gl.kernels.storage import Medium, Storage, in_buffer, in_table, in_transposed_table
from tflite_gl.kernels.target import Limits, Target

_WORD_BITS = 32
# A tile that overhangs the last output reads into the next row, or into this padding at the end.
_SPARE_TEXELS = 12


def read_weights(
    launch: Launch, weights: Tensor, block_scales: Tensor | None, wanted_depth: int = 4
) -> WeightsFormat:
    """Binds a GEMM's weights [..., depth, outputs] to a launch, and returns their format.

    Each inner-loop iteration covers `wanted_depth` input channels, if that evenly divides the depth
    or the quantization block. On a GPU it covers no more, even if a packed word holds more, since
    each weight needs a register.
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
