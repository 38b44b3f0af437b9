"""Finds or makes the GL object behind each storage of a schedule."""

from collections.abc import Callable
from functools import partial

from tflite_gl.compiler.schedule import Schedule
from tflite_gl.gl.objects import Buffer, LateTexture, Texture
from tflite_gl.kernels.logical.tensor import Tensor
from tflite_gl.kernels.storage import TRANSFER_BUFFERS, Storage
from tflite_gl.runtime.recorder import Bindable
from tflite_gl.runtime.transfers import BufferTransfers, TextureTransfers, Transfers
from tflite_gl.runtime.workspace import Workspace


class PlanObjects:
    def __init__(self, schedule: Schedule, workspace: Workspace) -> None:
        self._schedule, self._workspace = schedule, workspace
        boundary, storages = schedule.boundary, schedule.storages
        self.activations = {
            slot: workspace.engine.texture(slot.format, slot.extent)
            for slot in dict.fromkeys(schedule.slots.values())
        }
        self.constants: set[Texture | Buffer] = set()
        late = {index: bound.tensor for index, bound in boundary.textures_in.items()}
        late |= boundary.kept_in | boundary.kept_out
        self._late = {t: LateTexture(storages[t].format, storages[t].extent) for t in late.values()}
        self.late_textures = {index: self._late[tensor] for index, tensor in late.items()}
        self.uploads = [
            upload
            for upload in boundary.uploads
            if upload.tensor in schedule.slots or storages[upload.tensor].is_buffer
        ]
        """Those that anything reads."""

    def behind(self, storage: Storage) -> Bindable | None:
        """None for a transfer buffer, which is bound for the whole run."""
        owner = storage.owner
        if storage.medium in TRANSFER_BUFFERS:
            return None
        if owner in self._schedule.slots:
            return self.activations[self._schedule.slots[owner]]
        if owner.constant:
            self.constants.add(stored := self._workspace.weights.get(storage))
            return stored
        return self._late.get(owner) or self._workspace.variables.get(storage)

    def texture_of(self, tensor: Tensor) -> Texture:
        texture = self.behind(self._schedule.storages[tensor])
        assert isinstance(texture, Texture)
        return texture

    def transfers_factory(self) -> Callable[[], Transfers]:
        context, storages = self._workspace.engine.device.context, self._schedule.storages
        sent, received = [each.tensor for each in self.uploads], self._schedule.boundary.received
        if any(storages[tensor].is_buffer for tensor in (*sent, *received)):
            ends = ([storages[tensor] for tensor in tensors] for tensors in (sent, received))
            return partial(BufferTransfers, context, *ends)
        uploads = [(storages[tensor], self.texture_of(tensor)) for tensor in sent]
        downloads = [(tensor, self.texture_of(tensor)) for tensor in received]
        return partial(TextureTransfers, context, uploads, downloads)
