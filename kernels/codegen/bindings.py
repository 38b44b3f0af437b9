"""Gives a shader's tensors their units, and describes them to the accessor templates."""

from typing import Literal, NamedTuple

from tflite_gl.kernels import layout
from tflite_gl.kernels.logical.tensor import FLOAT32, INT64, UINT32, DType, Tensor
from tflite_gl.kernels.target import Target

Access = Literal["image", "sampler", "uniform_block"]
_WEIGHTS_BLOCK = 1  # block 0 holds the parameters


def glsl_type(dtype: DType) -> str:
    """The type in which a slice of this data type computes."""
    if dtype.kind == "f":
        return "vec4"
    return "long4" if dtype == INT64 else "uvec4" if dtype == UINT32 else "ivec4"


def glsl_zero(dtype: DType) -> str:
    return "long4(uvec4(0), ivec4(0))" if dtype == INT64 else f"{glsl_type(dtype)}(0)"


class Binding(NamedTuple):
    tensor: Tensor
    access: Access
    unit: int


class Accessor(NamedTuple):
    name: str
    access: Access
    unit: int
    type: str
    zero: str
    prefix: str
    format: str
    layered: bool
    block_texels: int
    picture_width: int


class Bindings:
    """The tensors of one shader. Image unit 0 is the output's."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self.inputs: dict[str, Binding] = {}

    def add(self, name: str, tensor: Tensor) -> None:
        limits, tuning = self._target.limits, self._target.tuning
        taken = [binding.access for binding in self.inputs.values()]
        # A caller's texture may lack the immutable storage that an image needs.
        as_image = tuning.tensor_access == "image" and not tensor.picture
        if name == "weights" and tuning.weight_storage == "uniform_block" and self._fits(tensor):
            self.inputs[name] = Binding(tensor, "uniform_block", _WEIGHTS_BLOCK)
        elif as_image and taken.count("image") + 1 < limits.images:
            self.inputs[name] = Binding(tensor, "image", taken.count("image") + 1)
        else:
            self.inputs[name] = Binding(tensor, "sampler", taken.count("sampler"))

    def name_of(self, tensor: Tensor) -> str:
        """The name under which the shader reads a tensor, which is bound if it is not yet."""
        for name, binding in self.inputs.items():
            if binding.tensor is tensor:
                return name
        name = f"input{len(self.inputs)}"
        self.add(name, tensor)
        return name

    def describe(self, name: str, binding: Binding) -> Accessor:
        tensor, access, unit = binding
        limits, stored = self._target.limits, layout.format_of(tensor)
        return Accessor(
            name,
            access,
            unit,
            glsl_type(tensor.dtype),
            glsl_zero(tensor.dtype),
            stored.glsl_prefix,
            stored.image_qualifier if access == "image" else "",
            layout.extent_of(tensor, limits.texture_size).layers > 0,
            limits.uniform_block_bytes // 16,
            tensor.shape[2] if tensor.picture else 0,
        )

    def _fits(self, tensor: Tensor) -> bool:
        return (
            tensor.data is not None
            and layout.storage_dtype(tensor) == FLOAT32
            and layout.texel_count(tensor) * 16 <= self._target.limits.uniform_block_bytes
        )
