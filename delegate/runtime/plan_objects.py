"""Finds or creates the texture or buffer that holds each tensor of a schedule."""

from collections.abc import Callable, Iterable
from functools import partial

from tflite_gl.compiler.schedule import Schedule, Slot
from tflite_gl.gl import enums
from tflite_gl.gl.objects import BufferRegion, LateTexture, Texture, regions_in_new_buffer
from tflite_gl.kernels.codegen.dispatch import Dispatch
from tflite_gl.kernels.codegen.parameters import add_to_words
from tflite_gl.kernels.logical.tensor import Tensor
from tflite_gl.kernels.storage import TRANSFER_BUFFERS, Medium, Storage
from tflite_gl.runtime.engine import Engine
from tflite_gl.runtime.recorder import Bindable
from tflite_gl.runtime.stores import VariableStore, WeightStore
from tflite_gl.runtime.transfers import BufferTransfers, TextureTransfers, Transfers


class PlanObjects:
    def __init__(
        self, schedule: Schedule, engine: Engine, weights: WeightStore, variables: VariableStore
    ) -> None:
        self._schedule, self._engine, self._variables = schedule, engine, variables
        boundary, storages = schedule.boundary, schedule.storages
        self.activations = _allocate(schedule.slots.values(), engine)
        scheduled = *schedule.dispatches, *schedule.assignments
        bound = (binding.storage for each in scheduled for binding in each.dispatch.bindings)
        self.constants = weights.load(storage for storage in bound if storage.owner.constant)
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
            return self.constants[storage]
        return self._late.get(owner) or self._variables.get(storage)

    def uniforms_of(self, dispatch: Dispatch) -> bytes:
        """Returns a dispatch's packed uniforms, with its tensors' offsets in buffers filled in."""
        offsets = {}
        for word, storage in dispatch.offsets:
            region = self.behind(storage)
            assert isinstance(region, BufferRegion)
            offsets[word] = region.offset // storage.format.texel_bytes
        return add_to_words(dispatch.uniforms, offsets)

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


def _allocate(slots: Iterable[Slot], engine: Engine) -> dict[Slot, Texture | BufferRegion]:
    """Creates a texture or a region of the arena for each slot."""
    objects: dict[Slot, Texture | BufferRegion] = {}
    sizes: dict[Slot, int] = {}
    for slot in dict.fromkeys(slots):
        if slot.medium is Medium.ARENA:
            sizes[slot] = slot.extent.texels * slot.format.texel_bytes
        else:
            objects[slot] = engine.texture(slot.format, slot.extent)
    if sizes:
        # With a dynamic or streaming usage, some drivers would put it in the host's memory.
        regions = regions_in_new_buffer(engine.context, enums.STATIC_COPY, list(sizes.values()))
        objects.update(zip(sizes, regions, strict=True))
    return objects
