"""The weights and the resource variables that all of an interpreter's plans share on the GPU."""

import weakref
from collections.abc import Hashable

from tflite_gl.abi.mapping import ModelMapping
from tflite_gl.gl import enums
from tflite_gl.gl.objects import Buffer, Texture
from tflite_gl.kernels.layout import Extent
from tflite_gl.kernels.logical.tensor import Tensor
from tflite_gl.kernels.storage import Medium, Storage
from tflite_gl.runtime.engine import Engine
from tflite_gl.runtime.transfers import blank_texels

_BUFFER_TARGETS = {
    Medium.BUFFER: enums.SHADER_STORAGE_BUFFER,
    Medium.UNIFORM_BLOCK: enums.UNIFORM_BUFFER,
}


class WeightStore:
    """The weights on the GPU. Each is uploaded once, and lives while any plan uses it."""

    def __init__(self, engine: Engine, mapping: ModelMapping) -> None:
        self._engine, self._mapping = engine, mapping
        self._objects = weakref.WeakValueDictionary[Hashable, Texture | Buffer]()

    def get(self, storage: Storage) -> Texture | Buffer:
        tensor = storage.owner
        assert tensor.constant is not None
        key = tensor.constant.key, tensor.channels, storage.medium, storage.format, storage.extent
        if (stored := self._objects.get(key)) is None:
            make = self._upload if self._engine.uploads_weights else self._stand_in
            stored = self._objects[key] = make(storage)
        return stored

    def _stand_in(self, storage: Storage) -> Texture | Buffer:
        """Returns a one-texel texture or buffer that reports the size of the real weights.

        It replaces the upload in a plan that is only inspected, and never runs.
        """
        extent, texel = storage.extent, storage.format.texel_bytes
        if storage.medium in _BUFFER_TARGETS:
            target = _BUFFER_TARGETS[storage.medium]
            buffer = Buffer(self._engine.context, target, enums.STATIC_DRAW, texel)
            buffer.bytes = extent.texels * texel
            return buffer
        texture = self._engine.texture(storage.format, Extent(1, 1, min(extent.layers, 1)))
        texture.extent = self._engine.padded(extent)
        return texture

    def _upload(self, storage: Storage) -> Texture | Buffer:
        texels, elements = blank_texels(storage)
        assert storage.owner.constant is not None
        storage.owner.constant.copy_to(elements)
        self._mapping.drop_pages()
        if storage.medium in _BUFFER_TARGETS:
            context, target = self._engine.context, _BUFFER_TARGETS[storage.medium]
            return Buffer(context, target, enums.STATIC_DRAW, texels.size, texels)
        texture = self._engine.texture(storage.format, storage.extent)
        texture.write(storage.extent, texels)
        self._engine.device.gl.check("storing weights")
        return texture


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
