"""The tunable parameters. They change speed, and results only through the order of float sums."""

from dataclasses import dataclass
from typing import Any, Literal


@dataclass(frozen=True, kw_only=True)
class Tuning:
    kernel: str = "auto"
    """The name of the kernel to use wherever it applies, or "auto"."""
    group_size: int = 64
    tile_rows: int
    """The most pixels in one invocation's tile of a GEMM."""
    tile_slices: int
    """The most output slices in one invocation's tile of a GEMM."""
    step_depth: int = 4
    """The most input channels that a GEMM's invocation sums for each wait on memory."""
    dot_product: bool = False
    """Whether a staged 8-bit GEMM keeps four numbers in a word, for a dot product instruction."""
    depthwise_columns: int = 4
    depthwise_lines: int = 1
    """The number of output lines for which a depthwise filter stays in registers."""
    fused_channels: int = 32
    """The most outputs of a pointwise convolution into which a depthwise one is fused."""
    attention_queries: int = 4
    """The number of queries that share each fetch of keys and values: at most a vec4's four."""
    tensor_access: Literal["sampler", "image"] = "sampler"
    weight_storage: Literal["texture", "buffer", "shared", "uniform_block"] = "buffer"
    """Where a GEMM's weights lie. Weights that are too large for a buffer stay in a texture.

    "shared" is a buffer, from which a 2-D work group stages them and its inputs in shared memory.
    """
    layout: Literal["linear", "planar"] = "planar"
    sizes: Literal["uniforms", "constants"] = "uniforms"
    """How sizes reach a shader. Constants make it leaner, but each layer needs its own program."""
    busy_invocations: int
    """How many invocations fill the GPU. Smaller grids get split-K or smaller tiles."""
    winograd_channels: int = 64
    """The fewest channels, in and out, at which a 3×3 convolution uses Winograd's method."""


# The tuner tries these values. A tuning file may hold only these, and the names of kernels.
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
