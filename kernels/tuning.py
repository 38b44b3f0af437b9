"""Choices that change speed and never results, beyond the order of a float sum."""

from dataclasses import dataclass
from typing import Any, Literal


@dataclass(frozen=True, kw_only=True)
class Tuning:
    kernel: str = "auto"
    """The kernel to use wherever it applies."""
    group_size: int = 64
    tile_rows: int
    """Pixels in one invocation's tile of a GEMM."""
    tile_slices: int
    """Output slices in that tile."""
    step_depth: int = 4
    """The most input channels that a GEMM's invocation sums for each wait on memory."""
    dot_product: bool = False
    """Whether a staged 8-bit GEMM keeps four numbers in a word, for a dot product instruction."""
    depthwise_columns: int = 4
    depthwise_lines: int = 1
    """Above 1, a depthwise filter stays in registers while it moves down this many lines."""
    fused_channels: int = 32
    """A depthwise convolution runs inside a pointwise one that has at most so many outputs."""
    attention_queries: int = 4
    """Those that share each fetch of keys and values. A vec4 holds a number for each."""
    tensor_access: Literal["sampler", "image"] = "sampler"
    weight_storage: Literal["texture", "buffer", "shared", "uniform_block"] = "buffer"
    """"shared" stages a buffer in shared memory. What fits no buffer stays in a texture."""
    layout: Literal["linear", "planar"] = "planar"
    sizes: Literal["uniforms", "constants"] = "uniforms"
    """Constants make leaner shaders, but a program for each layer."""
    busy_invocations: int
    """How many invocations fill the GPU. Smaller grids get split-K or smaller tiles."""
    winograd_channels: int = 64
    """The fewest channels, in and out, at which a 3×3 convolution uses Winograd's method."""


# What the tuner tries, and all that is accepted from its file. Kernels' names come on top.
TUNING_CHOICES: dict[str, tuple[Any, ...]] = {
    "layout": ("linear", "planar"),
    "tensor_access": ("sampler", "image"),
    "weight_storage": ("texture", "buffer", "shared", "uniform_block"),
    "tile_rows": (1, 2, 4, 8, 16),
    "tile_slices": (1, 2, 4),
    "step_depth": (4, 8, 16, 32),
    "dot_product": (False, True),
    "group_size": (16, 32, 64, 128),
    "depthwise_columns": (2, 4, 8),
    "depthwise_lines": (1, 8, 32),
    "fused_channels": (0, 16, 24, 32),
    "attention_queries": (1, 2, 4),
    "winograd_channels": (64, 128, 65536),
    "busy_invocations": (16, 512, 2048, 8192, 32768, 131072),
    "sizes": ("uniforms", "constants"),
}
