"""Defines the kernels' tunable parameters.

They affect speed. They affect results only by changing the order of floating-point sums.
"""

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
    """The most input channels whose operands a GEMM thread fetches together before summing them."""
    dot_product: bool = False
    """Whether shared-memory 8-bit GEMMs and depthwise layers pack four values into each word.

    The driver's compiler can then use a dot product instruction.
    """
    depthwise_columns: int = 4
    depthwise_lines: int = 1
    """The number of output rows that a depthwise thread computes with the filter in registers."""
    fused_channels: int = 32
    """The limit for fusing a depthwise convolution into the pointwise one after it.

    The pointwise convolution may have at most this many output channels.
    """
    attention_queries: int = 4
    """The number of queries that share each fetch of keys and values. At most four fit a vec4."""
    tensor_access: Literal["sampler", "image"] = "sampler"
    weight_storage: Literal["texture", "buffer", "shared", "uniform_block"] = "buffer"
    """Where a GEMM's weights are stored. Weights too large for a buffer stay in a texture.

    With "shared", the weights are in a buffer, and a 2-D work group copies them and the inputs to
    shared memory.
    """
    layout: Literal["linear", "planar"] = "planar"
    arena_texels: int = 0
    """The size of the largest activation that lies in one shared buffer, and not in a texture.

    The buffer stays bound, which saves the host a bind for each such tensor.
    """
    sizes: Literal["uniforms", "constants"] = "uniforms"
    """Whether tensor sizes are passed to shaders as uniforms or compiled in as constants.

    Constants give leaner shaders, but each layer then needs its own program.
    """
    busy_invocations: int
    """How many invocations fill the GPU. Smaller grids get split-K or smaller tiles."""
    winograd_channels: int = 64
    """The fewest channels, in and out, at which a 3×3 convolution uses Winograd's method."""


# The tuner tries these values. A tuning file may hold only these, and the names of kernels.
TUNING_CHOICES: dict[str, tuple[Any, ...]] = {
    "layout": ("linear", "planar"),
    "arena_texels": (0, 4096),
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
