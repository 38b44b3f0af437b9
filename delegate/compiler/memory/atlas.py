"""Packs small constants, such as biases and scales, into one atlas texture for each data type.

When many layers use the same program, the atlas stays bound and only an offset uniform changes.
"""

from collections.abc import Hashable
from dataclasses import replace

from tflite_gl.compiler.schedule import Scheduled
from tflite_gl.kernels.codegen.dispatch import Dispatch
from tflite_gl.kernels.codegen.parameters import add_to_words
from tflite_gl.kernels.layout import LINE_TEXELS
from tflite_gl.kernels.logical.constants import Joined
from tflite_gl.kernels.logical.recipe import Constant
from tflite_gl.kernels.logical.tensor import DType, Tensor
from tflite_gl.kernels.logical.views import bordered
from tflite_gl.kernels.storage import MAX_ATLAS_ENTRY_TEXELS, Medium, Storage, in_texture
from tflite_gl.kernels.target import Limits


class _Atlas:
    def __init__(self) -> None:
        self._starts: dict[Hashable, int] = {}
        self._pieces: list[Constant] = []
        self.texels = 0

    def place(self, tensor: Tensor) -> int:
        """Returns the texel offset of a constant in the atlas, adding the constant if it is new."""
        assert tensor.constant is not None
        key = tensor.constant.key, tensor.channels
        if key not in self._starts:
            spare_lanes = -tensor.channels % 4
            padding = bordered((tensor.rows, tensor.channels), ((0, 0), (0, spare_lanes)))
            self._pieces.append(tensor.constant.viewed(padding) if spare_lanes else tensor.constant)
            self._starts[key], self.texels = self.texels, self.texels + tensor.texels
        return self._starts[key]

    def storage(self, dtype: DType, limits: Limits) -> Storage:
        joined = Joined(tuple(self._pieces), 4 * self.texels)
        return in_texture(Tensor((self.texels, 4), dtype, joined), limits)


def pack_atlases(scheduled: list[Scheduled], limits: Limits) -> list[Scheduled]:
    """Returns the dispatches with their small constants packed into atlas textures.

    Each dispatch binds its atlases, and receives its constants' offsets as uniforms.
    """
    # The shaders expect a texture without layers.
    capacity, atlases = LINE_TEXELS * limits.texture_size, dict[DType, _Atlas]()
    placed: list[tuple[Dispatch, dict[DType, _Atlas]]] = []
    for dispatch, _, _ in scheduled:
        entries = [(word, s.owner) for word, s in dispatch.offsets if s.medium is Medium.ATLAS]
        for dtype in {tensor.dtype for _, tensor in entries}:
            room = capacity - atlases[dtype].texels if dtype in atlases else 0
            if room < len(entries) * MAX_ATLAS_ENTRY_TEXELS:
                atlases = atlases | {dtype: _Atlas()}
        if entries:
            starts = {word: atlases[tensor.dtype].place(tensor) for word, tensor in entries}
            dispatch = replace(dispatch, parameters=add_to_words(dispatch.parameters, starts))
        placed.append((dispatch, atlases))
    distinct = {atlas: dtype for _, own in placed for dtype, atlas in own.items()}
    storages = {atlas: atlas.storage(dtype, limits) for atlas, dtype in distinct.items()}

    def bound(dispatch: Dispatch, own: dict[DType, _Atlas]) -> Dispatch:
        bindings = tuple(
            each._replace(storage=storages[own[each.storage.dtype]])
            if each.storage.medium is Medium.ATLAS
            else each
            for each in dispatch.bindings
        )
        others = tuple(each for each in dispatch.offsets if each.storage.medium is not Medium.ATLAS)
        return replace(dispatch, bindings=bindings, offsets=others)

    return [
        each._replace(dispatch=bound(dispatch, own)) if dispatch.offsets else each
        for each, (dispatch, own) in zip(scheduled, placed, strict=True)
    ]
