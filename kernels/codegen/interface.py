"""Collects a shader's inputs and outputs: its tensors, their binding units, and its uniforms."""

from collections.abc import Mapping
from dataclasses import replace

from tflite_gl.kernels.codegen import accessors
from tflite_gl.kernels.codegen.accessors import FIXED_UNITS, IMAGES, Access, Binding
from tflite_gl.kernels.codegen.parameters import Parameters
from tflite_gl.kernels.codegen.types import glsl_type
from tflite_gl.kernels.logical.tensor import FLOAT32, INT32, Tensor
from tflite_gl.kernels.storage import (
    MAX_ATLAS_ENTRY_TEXELS,
    Medium,
    Storage,
    in_flat_memory,
    in_texture,
)
from tflite_gl.kernels.target import Target

_BUFFER_ACCESS = {Medium.BUFFER: Access.BUFFER, Medium.UNIFORM_BLOCK: Access.UNIFORM_BLOCK}
_WRITTEN_ACCESS = {Medium.DOWNLOAD_BUFFER: Access.DOWNLOADS, Medium.ARENA: Access.WRITTEN_ARENA}
# Images and buffers share a limit. Inputs leave room for a buffer and for the output's texture.
_SPARE_RESOURCES = 2


class ShaderInterface:
    def __init__(self, target: Target, storages: Mapping[Tensor, Storage]) -> None:
        self._target, self._storages, self.family = target, storages, target.family
        self._names: dict[Tensor, str] = {}
        self._written: set[Tensor] = set()
        self._shared: dict[Tensor, Storage] = {}
        self._declared: dict[object, tuple[str, Binding]] = {}
        """The bindings that several tensors may share, with their names."""
        self.bindings: list[Binding] = []
        self.definitions: list[str] = []
        self.parameters = Parameters(
            all_constant=target.tuning.sizes == "constants",
            one_kind_of_divisor=target.family.compiles_slowly,
        )

    def storage_of(self, tensor: Tensor) -> Storage:
        """Returns a tensor's storage. A tensor with no assigned storage gets its own texture."""
        placed = self._shared.get(tensor) or self._storages.get(tensor)
        return placed or in_texture(tensor, self._target.limits)

    def read(self, name: str, tensor: Tensor, storage: Storage | None = None) -> None:
        storage = storage or self.storage_of(tensor)
        if storage.medium is Medium.UPLOAD_BUFFER:
            texels, binding = self._declare(Access.UPLOADS, "uploads", storage, Access.UPLOADS)
        elif storage.medium is Medium.ARENA:
            texels, binding = self._read_arena(storage)
        elif self._belongs_in_atlas(tensor, storage):
            storage = replace(storage, medium=Medium.ATLAS)
            texels, binding = self._declare(storage.dtype.str, name, storage, Access.SAMPLER)
        elif storage.owner in self._written:
            # Sampling a texture that the dispatch writes is undefined on D3D12, so read it as an
            # image.
            texels, binding = self._declare(storage.owner, name, storage, Access.IMAGE)
        else:
            texels, binding = self._declare(name, name, storage, self._access_to(storage))
        reader = accessors.reader(name, texels, tensor.dtype, binding, self.parameters)
        self.definitions.append(reader)
        self._names[tensor] = name

    def write(self, name: str, tensor: Tensor, storage: Storage) -> None:
        binding = self._bind(storage, _WRITTEN_ACCESS.get(storage.medium, Access.WRITTEN_IMAGE))
        self._written.add(storage.owner)
        self.definitions.append(accessors.writer(name, tensor.dtype, binding, self.parameters))

    def share(self, name: str, tensor: Tensor) -> None:
        """Keeps a tensor in the work group's shared memory, as the array `<name>_texels`."""
        storage = in_flat_memory(tensor, Medium.SHARED_MEMORY)
        size, binding = tensor.rows * tensor.slices, Binding(storage, Access.BUFFER, 0)
        self.definitions.append(f"shared {glsl_type(tensor.dtype)} {name}_texels[{size}];")
        self.definitions.append(
            accessors.reader(name, name, tensor.dtype, binding, self.parameters)
        )
        self._names[tensor], self._shared[tensor] = name, storage

    def name_of(self, tensor: Tensor) -> str:
        """Returns the name under which the shader reads a tensor, and binds it on first use."""
        if tensor not in self._names:
            self.read(f"input{len(self._names)}", tensor)
        return self._names[tensor]

    def _read_arena(self, storage: Storage) -> tuple[str, Binding]:
        """Declares the arena once, but lists a binding for each tensor, to order the dispatches."""
        if Access.ARENA in self._declared:
            self._bind(storage, Access.ARENA)
        return self._declare(Access.ARENA, "arena", storage, Access.ARENA)

    def _belongs_in_atlas(self, tensor: Tensor, storage: Storage) -> bool:
        # Binding textures is a negligible part of a software renderer's time.
        if self.family.dispatches_block or storage.medium is not Medium.TEXTURE:
            return False
        is_small = tensor.texels <= MAX_ATLAS_ENTRY_TEXELS and storage.dtype in (FLOAT32, INT32)
        return is_small and tensor.constant is not None and storage.owner is tensor

    def _access_to(self, storage: Storage) -> Access:
        if storage.medium in _BUFFER_ACCESS:
            return _BUFFER_ACCESS[storage.medium]
        taken = sum(each.access in (*IMAGES, *_WRITTEN_ACCESS.values()) for each in self.bindings)
        taken += _SPARE_RESOURCES + self.family.hides_resets + bool(self._target.arena_texels)
        # A caller's texture may lack the immutable storage that an image needs.
        can_be_image = (
            storage.medium is not Medium.BOUND_TEXTURE and taken < self._target.limits.images
        )
        wanted = self._target.tuning.tensor_access == "image"
        return Access.IMAGE if wanted and can_be_image else Access.SAMPLER

    def _declare(
        self, key: object, name: str, storage: Storage, access: Access
    ) -> tuple[str, Binding]:
        if key not in self._declared:
            self._declared[key] = name, self._bind(storage, access)
            self.definitions.append(accessors.declaration(*self._declared[key]))
        name, binding = self._declared[key]
        return name, binding._replace(storage=storage)

    def _bind(self, storage: Storage, access: Access) -> Binding:
        alike = IMAGES if access in IMAGES else (access,)
        unit = sum(binding.access in alike for binding in self.bindings)
        self.bindings.append(Binding(storage, access, FIXED_UNITS.get(access, unit)))
        return self.bindings[-1]
