"""The weights and the resource variables that all of an interpreter's plans share on the GPU."""

import weakref
from collections.abc import Hashable, Iterable, Iterator

from tflite_gl.abi.mapping import ModelMapping
from tflite_gl.gl import enums
from tflite_gl.gl.objects import Buffer, BufferRegion, Texture, regions_in_new_buffer
from tflite_gl.kernels.layout import Extent
from tflite_gl.kernels.logical.tensor import Array, Tensor
from tflite_gl.kernels.storage import Medium, Storage
from tflite_gl.runtime.engine import Engine
from tflite_gl.runtime.transfers import blank_texels

# Layers share buffers, which saves a bind for each. A buffer is freed only with all its weights.
_SHARED_BUFFER_BYTES = 32 * 2**20

StoredWeights = Texture | Buffer | BufferRegion


class WeightStore:
    """The weights on the GPU. Each is uploaded once, and lives while any plan uses it."""

    def __init__(self, engine: Engine, mapping: ModelMapping) -> None:
        self._engine, self._mapping = engine, mapping
        self._objects = weakref.WeakValueDictionary[Hashable, StoredWeights]()

    def load(self, storages: Iterable[Storage]) -> dict[Storage, StoredWeights]:
        """Returns the GL object of each of a plan's constants, and uploads those that are new."""
        keys = {storage: _key_of(storage) for storage in storages}
        found = {key: self._objects.get(key) for key in keys.values()}
        new = {key: storage for storage, key in keys.items() if found[key] is None}
        make = self._upload if self._engine.uploads_weights else self._stand_ins
        made = {keys[storage]: stored for storage, stored in make(list(new.values()))}
        self._objects.update(made)
        return {storage: found[key] or made[key] for storage, key in keys.items()}

    def _stand_ins(self, storages: list[Storage]) -> Iterator[tuple[Storage, StoredWeights]]:
        """Yields tiny textures and buffers that report the sizes of the real weights.

        They replace the uploads in a plan that is only inspected, and never runs.
        """
        engine = self._engine
        for storage in storages:
            if storage.is_buffer:
                is_block = storage.medium is Medium.UNIFORM_BLOCK
                target = enums.UNIFORM_BUFFER if is_block else enums.SHADER_STORAGE_BUFFER
                buffer = Buffer(engine.context, target, enums.STATIC_DRAW, 1)
                yield storage, BufferRegion(buffer, 0, storage.bytes)
            else:
                texture = engine.texture(
                    storage.format, Extent(1, 1, min(storage.extent.layers, 1))
                )
                texture.extent = engine.padded(storage.extent)
                yield storage, texture

    def _upload(self, storages: list[Storage]) -> Iterator[tuple[Storage, StoredWeights]]:
        engine, usage = self._engine, enums.STATIC_DRAW
        for sharing in _in_batches(each for each in storages if each.medium is Medium.BUFFER):
            regions = regions_in_new_buffer(engine.context, usage, [each.bytes for each in sharing])
            for storage, region in zip(sharing, regions, strict=True):
                region.write(self._texels_of(storage))
                yield storage, region
        for storage in storages:
            if storage.medium is Medium.UNIFORM_BLOCK:
                contents = storage.bytes, self._texels_of(storage)
                yield storage, Buffer(engine.context, enums.UNIFORM_BUFFER, usage, *contents)
            elif not storage.is_buffer:
                texture = engine.texture(storage.format, storage.extent)
                texture.write(storage.extent, self._texels_of(storage))
                engine.device.gl.check("storing weights")
                yield storage, texture

    def _texels_of(self, storage: Storage) -> Array:
        texels, elements = blank_texels(storage)
        assert storage.owner.constant is not None
        storage.owner.constant.copy_to(elements)
        self._mapping.drop_pages()
        return texels


def _key_of(storage: Storage) -> Hashable:
    tensor = storage.owner
    assert tensor.constant is not None
    return tensor.constant.key, tensor.channels, storage.medium, storage.format, storage.extent


def _in_batches(storages: Iterable[Storage]) -> list[list[Storage]]:
    """Divides weights, in order, into batches that each share a buffer."""
    batches, room = list[list[Storage]](), 0
    for storage in storages:
        if storage.bytes > room:
            batches.append([])
            room = _SHARED_BUFFER_BYTES
        batches[-1].append(storage)
        room -= storage.bytes
    return batches


class VariableStore:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._textures: dict[Tensor, Texture] = {}
        self.assigned: set[Tensor] = set()
        """The variables that have a value."""

    def get(self, storage: Storage) -> Texture:
        if storage.owner not in self._textures:
            self._textures[storage.owner] = self._engine.texture(storage.format, storage.extent)
        return self._textures[storage.owner]
