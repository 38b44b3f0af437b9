"""Computes a GEMV, a matmul with few rows. Reading the weights takes most of its time."""

import math
from collections.abc import Hashable

from tflite_gl.kernels.codegen.dispatch import Dispatch
from tflite_gl.kernels.codegen.launch import Destination, Launch
from tflite_gl.kernels.codegen.parameters import Divisor
from tflite_gl.kernels.codegen.reduction import threads_per_result
from tflite_gl.kernels.codegen.types import glsl_type
from tflite_gl.kernels.codegen.unrolling import unroll_factor
from tflite_gl.kernels.codegen.variants import WeightsFormat
from tflite_gl.kernels.gemm import geometry_of, start_gemm
from tflite_gl.kernels.logical.attention import AttentionJoin
from tflite_gl.kernels.logical.expression import Result
from tflite_gl.kernels.logical.operations import Gemm, RoutedMatMul
from tflite_gl.kernels.logical.prologue import GemvWithPrologue
from tflite_gl.kernels.logical.tensor import ceil_div
from tflite_gl.kernels.ops.attention_join import define_join
from tflite_gl.kernels.ops.kernel import Kernel
from tflite_gl.kernels.ops.normalization import define_row_statistics
from tflite_gl.kernels.target import MAX_STEPS, Target

_MAX_ROWS = 3
# The weights of four neighbouring slices fill a cache line. Memory is read in sectors of 32 bytes.
_SLICES_IN_GROUP, _TEXELS_IN_SECTOR = 4, 2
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
    weights, tile = variant["weights"], 2 if target.family.has_slow_barriers else 1
    width, threads = _work_group(target, weights, steps, rows * slices)
    fetches = weights.step_words + weights.has_block_scales + weights.step_slices * (not fused)
    # Shared memory holds each thread's sum, and a prologue's source and its two kinds of total.
    shared_texels = width * threads + (2 * width * threads + gemv.source.slices if fused else 0)
    variant |= _define_prologue(launch, fused, width * threads) if fused else {"prologue": None}
    return launch.over(
        (ceil_div(slices, tile), threads, rows),
        work=4 * weights.step_depth * tile * ceil_div(steps, threads),
        work_group=(width, threads, 1) if threads > 1 or fused else None,
        shared_bytes=16 * shared_texels,
        wide=True,
        tile_slices=tile,
        threads=threads,
        unroll=unroll_factor(target, ceil_div(steps, threads), fetches),
        totals_at_once=math.gcd(threads, unroll_factor(target, threads, 1)),
        is_routed=isinstance(gemv, RoutedMatMul),
        **variant,
    )


def _work_group(target: Target, weights: WeightsFormat, steps: int, slices: int) -> tuple[int, int]:
    """Returns how many output slices a work group computes, and how many threads sum each one.

    A GEMV with few outputs gets fewer slices in each group, so that every compute unit has work.
    """
    most_threads = threads_per_result(target, steps, slices, _LARGEST_GROUP)
    if target.family.has_slow_barriers or most_threads == 1:
        return target.group_size, 1
    size, width = min(2 * target.group_size, _LARGEST_GROUP), _SLICES_IN_GROUP
    narrowest = ceil_div(_TEXELS_IN_SECTOR, weights.interleave)
    narrowest = max(narrowest, target.group_size // most_threads)
    while width > narrowest and slices < target.busy_groups * width:
        width //= 2
    return width, min(most_threads, size // width)


def _define_prologue(launch: Launch, fused: GemvWithPrologue, threads: int) -> dict[str, Hashable]:
    """Sets a launch up for shaders/prologue.glsl, and returns the template's values."""
    prologue, source, result = fused.prologue, fused.gemv.source, fused.prologue.result()
    launch.function("finish", fused.finish, result, Result(result.dtype))
    launch.uniforms(source_channels=source.channels, source_slices=source.slices)
    variant: dict[str, Hashable] = {"Source": glsl_type(source.dtype)}
    if isinstance(prologue, AttentionJoin):
        launch.uniforms(by_part_slices=Divisor(result.slices, source.slices))
        return {**variant, "prologue": "join", **define_join(launch, prologue)}
    return {**variant, "prologue": "row", **define_row_statistics(launch, prologue, threads)}


def _step_depth(product: Gemm, target: Target) -> int:
    """Returns how many input channels one iteration of the GEMV's inner loop should cover.

    With block-quantized weights, llvmpipe takes many, so that it fetches a block's scale only once.
    A GPU has registers for only one 32-bit word of int4 weights.
    """
    if not target.family.has_register_pressure:
        return _STEP_DEPTH_OF_BLOCKS if product.block_scales else 4
    constant = product.weights.constant
    return _STEP_DEPTH_OF_NARROW_WEIGHTS if constant and constant.narrow_bits else 4
