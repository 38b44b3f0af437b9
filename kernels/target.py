"""Describes a device to the kernels: its limits, its GPU family and its tuning."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from tflite_gl.kernels.families import Family
from tflite_gl.kernels.logical.tensor import ceil_div
from tflite_gl.kernels.tuning import Tuning

# llvmpipe before Mesa 25 silently ends a shader's loops after 65,535 iterations in all, and on a
# GPU no invocation may run long. This leaves room for nested loops and for an epilogue's.
MAX_STEPS = 4096
_INVOCATIONS_PER_COMPUTE_UNIT = 683
_AMPLE_RESOURCES = 8


@dataclass(frozen=True)
class Limits:
    """A device's limits. The defaults are the least that OpenGL ES 3.1 guarantees."""

    group_size: int = 128
    groups: int = 65535
    shared_bytes: int = 16384
    texture_size: int = 2048
    images: int = 4
    """The most images and storage buffers, together, that a shader may use."""
    image_units: int = 4
    storage_buffers: int = 4
    samplers: int = 16
    uniform_block_bytes: int = 16384
    tensor_texels: int = 2**23
    """The most texels in one tensor.

    The default is 128 MiB of float32, the largest single resource that is guaranteed.
    """
    reads_floats: bool = False
    """Whether a float texture can be read back directly, without a copy to an integer texture."""


@dataclass(frozen=True)
class Target:
    limits: Limits
    family: Family
    tuning: Tuning
    precision: str = "fp32"
    layer_tunings: Mapping[str, Mapping[str, Any]] = field(default_factory=dict, hash=False)
    """Overrides of `tuning`'s fields, keyed by the name of a group of similar layers."""

    @property
    def stores_fp16(self) -> bool:
        return self.precision != "fp32"

    @property
    def group_size(self) -> int:
        return min(self.tuning.group_size, self.limits.group_size)

    @property
    def has_spare_resources(self) -> bool:
        """Whether any shader has room for the storage blocks of the arena and of a fused check."""
        return min(self.limits.images, self.limits.storage_buffers) >= _AMPLE_RESOURCES

    @property
    def arena_texels(self) -> int:
        return self.tuning.arena_texels if self.has_spare_resources else 0

    @property
    def busy_groups(self) -> int:
        """Estimates how many work groups keep every compute unit busy: 48 on a large GPU."""
        return ceil_div(self.tuning.busy_invocations, _INVOCATIONS_PER_COMPUTE_UNIT)

    def for_layers(self, layer_group: str) -> "Target":
        changes = self.layer_tunings.get(layer_group)
        return replace(self, tuning=replace(self.tuning, **changes)) if changes else self
