"""Finds or creates the texture or buffer that holds each tensor of a schedule."""

from collections.abc import Callable
from functools import partial

from tflite_gl.compiler.schedule import Schedule
from tflite_gl.gl.objects import Buffer, LateTexture, Texture
from tflite_gl.kernels.logical.tensor import Tensor
from tflite_gl.kernels.storage import TRANSFER_BUFFERS, Storage
from tflite_gl.runtime.engine import Engine
from tflite_gl.runtime.recorder import Bindable
from tflite_gl.runtime.stores import VariableStore, WeightStore
from tflite_gl.runtime.transfers import BufferTransfers, TextureTransfers, Transfers


class PlanObjects:
    def __init__(
        self, schedule: Schedule, engine: Engine, weights: WeightStore, variables: VariableStore
    ) -> None:
        self._schedule, self._engine = schedule, engine
        self._weights, self._variables = weights, variables
        boundary, storages = schedule.boundary, schedule.storages
        self.activations = {
            slot: engine.texture(slot.format, slot.extent)
            for slot in dict.fromkeys(schedule.slots.values())
        }
        self.constants: set[Texture | Buffer] = set()
        late = {key: bound.tensor for key, bound in boundary.textures_in.items()}
        late |= boundary.kept_in | boundary.kept_out | boundary.state
        self._late = {t: LateTexture(storages[t].format, storages[t].extent) for t in late.values()}
        self.late_textures = {key: self._late[tensor] for key, tensor in late.items()}
        self.uploads = [
            upload
            for upload in boundary.uploads
            if upload.tensor in schedule.slots or storages[upload.tensor].is_buffer
        ]
        """The inputs to upload, which excludes any that no dispatch reads."""

    def behind(self, storage: Storage) -> Bindable | None:
        """Returns a storage's GL object, or None for a transfer buffer, which stays bound."""
        owner = storage.owner
        if storage.medium in TRANSFER_BUFFERS:
            return None
        if owner in self._schedule.slots:
            return self.activations[self._schedule.slots[owner]]
        if owner.constant:
            self.constants.add(stored := self._weights.get(storage))
            return stored
        return self._late.get(owner) or self._variables.get(storage)

    def texture_of(self, tensor: Tensor) -> Texture:
        texture = self.behind(self._schedule.storages[tensor])
        assert isinstance(texture, Texture)
        return texture

    def transfers_factory(self) -> Callable[[], Transfers]:
        context, storages = self._engine.context, self._schedule.storages
        sent, received = [each.tensor for each in self.uploads], self._schedule.boundary.received
        if any(storages[tensor].is_buffer for tensor in (*sent, *received)):
            ends = ([storages[tensor] for tensor in tensors] for tensors in (sent, received))
            return partial(BufferTransfers, context, *ends)
        uploads = [(storages[tensor], self.texture_of(tensor)) for tensor in sent]
        downloads = [(tensor, self.texture_of(tensor)) for tensor in received]
        return partial(TextureTransfers, context, uploads, downloads)
