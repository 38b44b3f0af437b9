"""Convolutions and matmuls as a GEMM, in tiles that are summed in registers."""

import math

from tflite_gl.kernels.codegen.dispatch import Dispatch
from tflite_gl.kernels.codegen.grids import Grid
from tflite_gl.kernels.codegen.launch import Destination
from tflite_gl.kernels.codegen.parameters import Divisor
from tflite_gl.kernels.codegen.window import window_uniforms
from tflite_gl.kernels.dot_product import define_zero_points, stored_weights_of
from tflite_gl.kernels.gemm import exact_terms, geometry_of, start_gemm
from tflite_gl.kernels.logical.operations import Gemm, RoutedMatMul
from tflite_gl.kernels.logical.tensor import ceil_div
from tflite_gl.kernels.ops.kernel import Kernel
from tflite_gl.kernels.ops.reduce import split_reduction
from tflite_gl.kernels.staging import TEXEL_BYTES
from tflite_gl.kernels.target import Target
from tflite_gl.kernels.tiling import choose_tiling, split_group_size


class ConvolutionKernel(Kernel[Gemm]):
    name = "convolution"
    computes = Gemm
    tunables = (
        "tile_rows",
        "tile_slices",
        "step_depth",
        "dot_product",
        "group_size",
        "weight_storage",
        "busy_invocations",
    )

    def applies(self, operation: Gemm, target: Target) -> bool:
        return not isinstance(operation, RoutedMatMul)

    def lower(self, operation: Gemm, destination: Destination) -> list[Dispatch]:
        target, geometry = destination.target, geometry_of(operation)
        tiling = choose_tiling(operation, geometry, target)
        tile, split_k, step_depth, staging, merges_taps, tap_parts, step_parts = tiling
        is_packed = staging is not None and staging.is_packed
        partial, joining = split_reduction(destination, "add", tap_parts * step_parts)
        launch, steps, variant = start_gemm(
            self.name,
            operation,
            partial,
            step_depth,
            own_channels=tiling.own_channels(operation.source.channels),
            stored_weights=stored_weights_of(operation) if is_packed else None,
        )
        variant |= define_zero_points(launch, operation) if is_packed else {}
        across = ceil_div(geometry.pixels, tile.pixels)
        down = ceil_div(operation.weights.slices, tile.slices)
        deep = geometry.groups * tap_parts * step_parts
        taps_per_part = ceil_div(geometry.taps, tap_parts)
        steps_per_part = ceil_div(steps, step_parts)

        is_deep = deep > 1 or target.family.compiles_slowly
        if geometry.window:
            launch.uniforms(
                taps=geometry.taps, **window_uniforms(geometry.window, operation.source)
            )
        else:
            launch.constants(taps=1)
        (launch.uniforms if is_deep else launch.constants)(
            by_groups=Divisor(geometry.groups, deep),
            step_parts=Divisor(step_parts, deep),
            taps_per_part=taps_per_part * is_deep,
            steps_per_part=steps_per_part * is_deep,
        )

        work_group, shared_texels = None, 0
        if staging:
            work_group, shared_texels = staging.group, staging.shared_texels
            staged = steps * geometry.taps if merges_taps else steps
            is_whole = step_parts == 1 and staged % (split_k * staging.steps) == 0
            if merges_taps:
                (launch.constants if steps == 1 else launch.uniforms)(
                    by_steps=Divisor(steps, 2 * staged)
                )
            variant["has_ragged_stage"] = not is_whole
            variant["delays_fetches"] = target.family.delays_fetches
            variant["has_few_registers"] = target.family.has_few_registers
            variant["is_stage_exact"] = 4 * staging.steps <= exact_terms(operation)
        elif split_k > 1:
            work_group = _split_group(across, split_k, target)
            shared_texels = math.prod(tile) * split_group_size(target)
        terms = variant["weights"].step_depth * taps_per_part * ceil_div(steps_per_part, split_k)
        products = launch.over(
            (across, down, deep * split_k),
            work=4 * math.prod(tile) * terms,
            work_group=work_group,
            shared_bytes=staging.shared_bytes if staging else shared_texels * TEXEL_BYTES,
            wide=True,
            tile=tile,
            split_k=split_k,
            spatial_rank=len(geometry.window.size) if geometry.window else 0,
            is_deep=is_deep,
            has_register_pressure=target.family.has_register_pressure,
            staging=staging,
            merges_taps=merges_taps,
            shared_texels=shared_texels,
            **variant,
        )
        return products + joining


def _split_group(pixel_tiles: int, split_k: int, target: Target) -> Grid:
    """Its tiles lie along the pixels, unless that leaves many idle."""
    width = tiles = split_group_size(target) // split_k
    while width > 1 and 4 * (-pixel_tiles % width) > pixel_tiles:
        width //= 2
    return width, tiles // width, split_k
