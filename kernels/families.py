"""The table of GPU families. To support a new GPU, add a row."""

import re
from dataclasses import dataclass, replace
from typing import Literal

from tflite_gl.kernels.tuning import Tuning

DeviceKind = Literal["software", "mobile", "desktop"]


@dataclass(frozen=True, kw_only=True)
class Family:
    name: str
    pattern: str
    """A regular expression that matches the family's renderer or vendor names."""
    kind: DeviceKind
    tuning: Tuning
    dispatch_work: int
    """The most multiply-adds in one dispatch. Mobile drivers reset a job after 500 ms."""
    window_pixels: int = 8
    """The most output pixels in a thread's tile, for a convolution that is not pointwise.

    Each pixel takes six more registers. The limit does not apply to kernels that stage their
    operands in shared memory.
    """
    texels_in_flight: int = 2
    """How many texels a thread may fetch ahead before its registers run short."""
    reduction_fan_in: int = 16
    """How many partial totals a thread may read from shared memory between two barriers."""
    second_sums_spill: bool = False
    """Whether a GEMM tile would spill registers if it needed a second set of accumulators.

    Long integer sums and block-quantized weights need such a set.
    """
    has_few_registers: bool = False
    """Whether registers are so scarce that a shared-memory GEMM must keep few operands live.

    Otherwise Intel's compiler would fall back to SIMD8.
    """
    delays_fetches: bool = False
    """Whether the compiler moves each fetch down to its use, unless a branch lies between them."""
    has_wide_multiply: bool = False
    """Whether `imulExtended` is native. Mobile GPUs emulate it."""
    dot_product_pattern: str | None = None
    """A regular expression for the renderers whose compiler emits an 8-bit dot product instruction.

    That instruction computes four products at once.
    """
    hides_resets: bool = False
    """Whether the family's drivers may kill a dispatch without reporting it."""
    flushes_each_dispatch: bool = False
    """Whether to flush after each dispatch. Qualcomm's older drivers can hang on a long queue."""
    needs_a_first_clear: bool = False
    """Whether a framebuffer must be cleared once before glFinish really waits for the GPU.

    Arm's older drivers behave this way.
    """

    # Software renderers differ from GPUs in the traits below.
    compiles_slowly: bool = False
    """Whether compiling is so slow that layers should share even a slightly slower program."""
    dispatches_block: bool = False
    """Whether dispatches are synchronous: the GL call returns only when the shader has finished."""
    has_register_pressure: bool = True
    has_slow_barriers: bool = False
    has_slow_buffers: bool = False
    has_slow_uniforms: bool = False
    """Whether reading a uniform inside a branch is slow, as each lane loads it separately."""
    has_tiled_caches: bool = True
    """Whether the texture cache holds 2-D tiles. A CPU prefetches along a line instead."""
    pays_for_idle_lanes: bool = False
    unpacks_fp16_slowly: bool = False
    """Whether unpackHalf2x16 takes far longer than a fetch from an fp16 texture."""


# The first match counts. Software comes first, since Zink and ANGLE name what they run on.
FAMILIES = (
    Family(
        name="software",
        pattern=r"llvmpipe|softpipe|swrast|swiftshader|basic render",
        kind="software",
        tuning=Tuning(
            group_size=32,
            tile_rows=8,
            tile_slices=4,
            depthwise_lines=8,
            # With 32, a model runs 5% faster, but its first start takes 50% longer.
            fused_channels=0,
            tensor_access="image",
            weight_storage="texture",
            layout="linear",
            busy_invocations=16,
            winograd_channels=128,
        ),
        dispatch_work=2**31,
        texels_in_flight=0,
        compiles_slowly=True,
        dispatches_block=True,
        has_register_pressure=False,
        has_slow_barriers=True,
        has_slow_buffers=True,
        has_slow_uniforms=True,
        has_tiled_caches=False,
        pays_for_idle_lanes=True,
        unpacks_fp16_slowly=True,
    ),
    Family(
        name="NVIDIA",
        pattern=r"nvidia|nouveau|geforce|quadro|tesla|titan|tegra|\b[rg]tx\b|\bnv[0-9a-f]{2,3}\b",
        kind="desktop",
        tuning=Tuning(
            tile_rows=4,
            tile_slices=2,
            step_depth=32,
            weight_storage="shared",
            arena_texels=4096,
            busy_invocations=32768,
        ),
        dispatch_work=2**32,
        texels_in_flight=16,
        has_wide_multiply=True,
    ),
    Family(
        name="AMD",
        pattern=r"\bamd\b|\bati\b|radeon|advanced micro",
        kind="desktop",
        tuning=Tuning(
            tile_rows=4,
            tile_slices=2,
            step_depth=32,
            weight_storage="shared",
            arena_texels=4096,
            busy_invocations=32768,
        ),
        dispatch_work=2**31,
        texels_in_flight=16,
        has_wide_multiply=True,
        delays_fetches=True,
        # Mesa's other compiler, ACO, does not find the instruction, and older chips lack it.
        dot_product_pattern=r"\b(navi2\d|sienna_cichlid|navy_flounder|dimgrey_cavefish|beige_goby"
        r"|vangogh|rembrandt|yellow_carp|raphael_mendocino|gfx103\d|navi1[24]|vega20), LLVM\b",
    ),
    Family(
        name="Intel",
        pattern=r"\bintel\b",
        kind="desktop",
        tuning=Tuning(
            tile_rows=2,
            tile_slices=2,
            step_depth=32,
            weight_storage="shared",
            arena_texels=4096,
            attention_queries=2,
            busy_invocations=8192,
        ),
        dispatch_work=2**29,
        texels_in_flight=4,
        window_pixels=1,
        has_few_registers=True,
        has_wide_multiply=True,
    ),
    Family(
        name="Mali",
        pattern=r"\bmali\b|immortalis|panfrost|\barm\b",
        kind="mobile",
        tuning=Tuning(
            group_size=32,
            tile_rows=4,
            tile_slices=1,
            fused_channels=24,
            attention_queries=2,
            busy_invocations=2048,
        ),
        dispatch_work=2**27,
        window_pixels=2,
        second_sums_spill=True,
        needs_a_first_clear=True,
        hides_resets=True,
    ),
    Family(
        name="Adreno",
        pattern=r"adreno|qualcomm|freedreno|turnip|\bfd\d{3}\b",
        kind="mobile",
        tuning=Tuning(
            tile_rows=4,
            tile_slices=2,
            weight_storage="texture",
            busy_invocations=2048,
            winograd_channels=128,
        ),
        dispatch_work=2**27,
        texels_in_flight=4,
        flushes_each_dispatch=True,
        unpacks_fp16_slowly=True,
    ),
    Family(
        name="Raspberry Pi",
        pattern=r"\bv3d\b|videocore|broadcom",
        kind="mobile",
        tuning=Tuning(
            group_size=16,
            tile_rows=2,
            tile_slices=1,
            depthwise_columns=2,
            fused_channels=0,
            attention_queries=1,
            busy_invocations=512,
            winograd_channels=65536,
        ),
        dispatch_work=2**26,
        reduction_fan_in=4,
        hides_resets=True,
    ),
    Family(
        name="unknown",
        pattern="",
        kind="mobile",
        tuning=Tuning(
            tile_rows=2,
            tile_slices=2,
            depthwise_columns=2,
            fused_channels=16,
            attention_queries=2,
            weight_storage="texture",
            busy_invocations=2048,
            winograd_channels=128,
        ),
        dispatch_work=2**27,
        hides_resets=True,
    ),
)


def family_of(vendor: str, renderer: str) -> Family:
    """Returns the family that matches a GPU's GL renderer string, or failing that its vendor.

    The renderer is tried first, since ANGLE reports its own vendor name.
    """
    *known, unknown = FAMILIES
    matches = (
        family
        for name in (renderer, vendor)
        for family in known
        if re.search(family.pattern, name, re.IGNORECASE)
    )
    family = next(matches, unknown)
    if family.dot_product_pattern and re.search(
        family.dot_product_pattern, renderer, re.IGNORECASE
    ):
        return replace(family, tuning=replace(family.tuning, dot_product=True))
    return family
