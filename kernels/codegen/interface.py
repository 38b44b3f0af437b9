"""What a shader has from outside: its tensors, each on a unit, and its numbers."""

from collections.abc import Mapping

from tflite_gl.kernels.codegen import accessors
from tflite_gl.kernels.codegen.accessors import Access, Binding
from tflite_gl.kernels.codegen.parameters import Parameters
from tflite_gl.kernels.logical.tensor import Tensor
from tflite_gl.kernels.storage import Medium, Storage, in_texture
from tflite_gl.kernels.target import Target

_BUFFER_ACCESS = {Medium.BUFFER: Access.BUFFER, Medium.UNIFORM_BLOCK: Access.UNIFORM_BLOCK}
_IMAGES = (Access.IMAGE, Access.WRITTEN_IMAGE)
# Images and buffers share a limit. Inputs leave room for the weights and for the output's texture.
_SPARE_RESOURCES = 2


class ShaderInterface:
    def __init__(self, target: Target, storages: Mapping[Tensor, Storage]) -> None:
        self._target, self._storages = target, storages
        self._names: dict[Tensor, str] = {}
        self.bindings: list[Binding] = []
        """The first is the output's."""
        self._output_image: Binding | None = None
        self.definitions: list[str] = []
        self.family = target.family
        self.parameters = Parameters(
            all_constant=target.tuning.sizes == "constants",
            one_kind_of_divisor=target.family.compiles_slowly,
        )

    def storage_of(self, tensor: Tensor) -> Storage:
        """Constants and scratch tensors that nothing has placed get a texture of their own."""
        return self._storages.get(tensor) or in_texture(tensor, self._target.limits)

    def read(self, name: str, tensor: Tensor, storage: Storage | None = None) -> None:
        storage = storage or self.storage_of(tensor)
        if storage.owner is not self.bindings[0].storage.owner:
            binding, texels = self._bind(storage, self._access_to(storage)), name
            self.definitions.append(accessors.declaration(name, binding))
        else:
            # Sampling a texture that the dispatch writes is undefined on D3D12. An image is not.
            if self._output_image is None:
                self._output_image = self._bind(storage, Access.IMAGE)
                self.definitions.append(accessors.declaration("written", self._output_image))
            binding, texels = self._output_image._replace(storage=storage), "written"
        reader = accessors.reader(name, texels, tensor.dtype, binding, self.parameters)
        self.definitions.append(reader)
        self._names[tensor] = name

    def write(self, name: str, tensor: Tensor, storage: Storage) -> None:
        binding = self._bind(storage, Access.WRITTEN_IMAGE)
        self.definitions.append(accessors.writer(name, tensor.dtype, binding, self.parameters))

    def name_of(self, tensor: Tensor) -> str:
        """The name under which the shader reads a tensor, which is bound if it is not yet."""
        if tensor not in self._names:
            self.read(f"input{len(self._names)}", tensor)
        return self._names[tensor]

    def _access_to(self, storage: Storage) -> Access:
        if storage.medium in _BUFFER_ACCESS:
            return _BUFFER_ACCESS[storage.medium]
        taken = sum(binding.access in _IMAGES for binding in self.bindings)
        taken += _SPARE_RESOURCES + self._target.family.hides_resets
        # A caller's texture may lack the immutable storage that an image needs.
        can_be_image = (
            storage.medium is not Medium.BOUND_TEXTURE and taken < self._target.limits.images
        )
        wanted = self._target.tuning.tensor_access == "image"
        return Access.IMAGE if wanted and can_be_image else Access.SAMPLER

    def _bind(self, storage: Storage, access: Access) -> Binding:
        alike = _IMAGES if access in _IMAGES else (access,)
        unit = sum(binding.access in alike for binding in self.bindings)
        self.bindings.append(Binding(storage, access, unit))
        return self.bindings[-1]
