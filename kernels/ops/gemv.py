"""GEMV: a matmul with few rows, in one dispatch. Its time is that of reading the weights."""

from collections.abc import Hashable

from tflite_gl.kernels.codegen.dispatch import Dispatch
from tflite_gl.kernels.codegen.launch import Destination, Launch
from tflite_gl.kernels.codegen.parameters import Divisor
from tflite_gl.kernels.codegen.reduction import threads_per_result
from tflite_gl.kernels.codegen.types import glsl_type
from tflite_gl.kernels.gemm import geometry_of, start_gemm
from tflite_gl.kernels.logical.attention import AttentionJoin
from tflite_gl.kernels.logical.expression import Result
from tflite_gl.kernels.logical.operations import Gemm, RoutedMatMul
from tflite_gl.kernels.logical.prologue import GemvWithPrologue
from tflite_gl.kernels.logical.tensor import ceil_div
from tflite_gl.kernels.ops.attention_join import define_join
from tflite_gl.kernels.ops.kernel import Kernel
from tflite_gl.kernels.ops.normalization import define_normalization
from tflite_gl.kernels.target import MAX_STEPS, Target

_MAX_ROWS = 3
# So many neighbouring outputs make a whole cache line of weights.
_SLICES_IN_GROUP = 4
_LARGEST_GROUP = 128
_STEP_DEPTH_OF_BLOCKS, _STEP_DEPTH_OF_NARROW_WEIGHTS = 32, 8


class GemvKernel(Kernel[Gemm]):
    name = "gemv"
    computes = Gemm
    tunables = ("group_size", "weight_storage", "busy_invocations")

    def applies(self, operation: Gemm, target: Target) -> bool:
        return geometry_of(operation).window is None and operation.source.slices <= MAX_STEPS

    def pays(self, operation: Gemm, target: Target) -> bool:
        return geometry_of(operation).pixels <= _MAX_ROWS or isinstance(operation, RoutedMatMul)

    def lower(self, operation: Gemm, destination: Destination) -> list[Dispatch]:
        return _lower(operation, destination, None)


class GemvWithPrologueKernel(Kernel[GemvWithPrologue]):
    name = "gemv_with_prologue"
    computes = GemvWithPrologue
    tunables = GemvKernel.tunables

    def lower(self, operation: GemvWithPrologue, destination: Destination) -> list[Dispatch]:
        return _lower(operation.gemv, destination, operation)


def _lower(gemv: Gemm, destination: Destination, fused: GemvWithPrologue | None) -> list[Dispatch]:
    target, geometry, slices = destination.target, geometry_of(gemv), gemv.weights.slices
    rows, depth = geometry.groups * geometry.pixels, _step_depth(gemv, target)
    launch, steps, variant = start_gemm("gemv", gemv, destination, depth, shares_source=bool(fused))
    launch.uniforms(by_pixels=Divisor(geometry.pixels, rows))
    if isinstance(gemv, RoutedMatMul):
        launch.reads(experts=gemv.experts)
    max_threads = min(2 * target.group_size, _LARGEST_GROUP) // _SLICES_IN_GROUP
    threads = min(threads_per_result(target, steps, rows * slices), max_threads)
    threads, tile = (1, 2) if target.family.has_slow_barriers else (threads, 1)
    width = _SLICES_IN_GROUP if threads > 1 else target.group_size
    # The sums and the prologue's two totals are joined in shared memory.
    shared_texels = width * threads + (2 * width * threads + gemv.source.slices if fused else 0)
    variant |= _define_prologue(launch, fused) if fused else {"prologue": None}
    return launch.over(
        (ceil_div(slices, tile), threads, rows),
        work=4 * variant["weights"].step_depth * tile * ceil_div(steps, threads),
        work_group=(width, threads, 1) if threads > 1 or fused else None,
        shared_bytes=16 * shared_texels,
        wide=True,
        tile_slices=tile,
        threads=threads,
        is_routed=isinstance(gemv, RoutedMatMul),
        **variant,
    )


def _define_prologue(launch: Launch, fused: GemvWithPrologue) -> dict[str, Hashable]:
    """All that shaders/prologue.glsl needs."""
    prologue, source, result = fused.prologue, fused.gemv.source, fused.prologue.result()
    launch.function("finish", fused.finish, result, Result(result.dtype))
    launch.uniforms(source_channels=source.channels, source_slices=source.slices)
    if isinstance(prologue, AttentionJoin):
        define_join(launch, prologue)
        launch.uniforms(by_part_slices=Divisor(result.slices, source.slices))
        return {"prologue": "join", "Source": glsl_type(source.dtype)}
    statistics = define_normalization(launch, prologue)
    return {"prologue": "row", "Source": glsl_type(source.dtype), "statistics": statistics}


def _step_depth(product: Gemm, target: Target) -> int:
    """llvmpipe gains by fetching a block's scale once. A GPU has registers for one word of int4."""
    if not target.family.has_register_pressure:
        return _STEP_DEPTH_OF_BLOCKS if product.block_scales else 4
    constant = product.weights.constant
    return _STEP_DEPTH_OF_NARROW_WEIGHTS if constant and constant.narrow_bits else 4
