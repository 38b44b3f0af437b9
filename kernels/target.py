"""What the kernels know of a device: its limits, and the tile sizes that suit it."""

from dataclasses import dataclass
from typing import Any, Literal

DeviceKind = Literal["software", "mobile", "desktop"]

# llvmpipe before Mesa 25 silently ends a shader's loops after 65,535 iterations in all. This
# leaves room for nested loops and for the loops inside an epilogue.
MAX_STEPS = 4096


@dataclass(frozen=True)
class Limits:
    """The defaults are the least that OpenGL ES 3.1 guarantees."""

    group_size: int = 128
    groups: int = 65535
    shared_bytes: int = 16384
    texture_size: int = 2048
    images: int = 4
    samplers: int = 16
    uniform_block_bytes: int = 16384
    tensor_texels: int = 2**23
    """128 MiB of float32, the size of the largest single resource that is guaranteed."""
    reads_floats: bool = False
    """Whether a float texture can be read back without first becoming its bits."""


@dataclass(frozen=True)
class Tuning:
    """Choices that change speed and never results, beyond the order of a float sum."""

    group_size: int
    tile_rows: int
    """Pixels in one invocation's tile of a convolution or matrix product."""
    tile_slices: int
    """Output slices in that tile."""
    depthwise_columns: int
    depthwise_lines: int
    """Above 1, a depthwise filter stays in registers while it moves down this many lines."""
    tensor_access: Literal["sampler", "image"]
    weight_storage: Literal["texture", "uniform_block"]
    """Weights too large for a uniform block stay in a texture."""
    busy_invocations: int
    """How many invocations keep the device busy. Smaller grids get smaller tiles or split sums."""
    dispatch_work: int
    """The most multiply-adds in one dispatch. Mobile drivers reset a job after 500 ms."""
    winograd_channels: int = 128
    """The fewest channels, in and out, at which a 3×3 convolution uses Winograd's method."""


DEFAULT_TUNING: dict[DeviceKind, Tuning] = {
    "software": Tuning(32, 8, 4, 4, 32, "image", "texture", 16, 2**31),
    "mobile": Tuning(64, 4, 2, 4, 1, "sampler", "texture", 2048, 2**27),
    "desktop": Tuning(64, 4, 2, 4, 1, "sampler", "texture", 32768, 2**32),
}
# What the tuner tries, and all that is accepted from its file.
TUNING_CHOICES: dict[str, tuple[Any, ...]] = {
    "tensor_access": ("sampler", "image"),
    "tile_rows": (2, 4, 8),
    "tile_slices": (1, 2, 4),
    "group_size": (16, 32, 64, 128),
    "depthwise_columns": (2, 4, 8),
    "depthwise_lines": (1, 8, 32),
    "winograd_channels": (64, 128, 65536),
    "weight_storage": ("texture", "uniform_block"),
    "busy_invocations": (16, 512, 2048, 8192, 32768, 131072),
}


@dataclass(frozen=True)
class Target:
    limits: Limits
    tuning: Tuning
    half: bool = False
    """Whether float32 activations and weights may be stored in 16 bits."""

    @property
    def group_size(self) -> int:
        return min(self.tuning.group_size, self.limits.group_size)
