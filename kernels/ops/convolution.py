"""Computes convolutions and matmuls as a GEMM, in tiles that are summed in registers."""

import math
from collections.abc import Hashable

from tflite_gl.kernels.codegen.dispatch import Dispatch
from tflite_gl.kernels.codegen.grids import Grid
from tflite_gl.kernels.codegen.launch import Destination, Launch
from tflite_gl.kernels.codegen.parameters import Divisor
from tflite_gl.kernels.codegen.window import window_uniforms
from tflite_gl.kernels.dot_product import define_zero_points, stored_weights_of
from tflite_gl.kernels.gemm import exact_terms, geometry_of, start_gemm
from tflite_gl.kernels.logical.operations import Gemm, RoutedMatMul
from tflite_gl.kernels.logical.tensor import ceil_div
from tflite_gl.kernels.ops.kernel import Kernel
from tflite_gl.kernels.ops.reduce import split_reduction
from tflite_gl.kernels.staging import TEXEL_BYTES, Staging
from tflite_gl.kernels.target import Target
from tflite_gl.kernels.tiling import Tiling, choose_tiling, split_group_size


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
            variant |= _define_stages(launch, operation, tiling, staging)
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


def _define_stages(
    launch: Launch, product: Gemm, tiling: Tiling, staging: Staging
) -> dict[str, Hashable]:
    """Adds the parameters of shaders/tile/staged_steps.glsl, and returns its template variables."""
    family, steps = launch.target.family, product.source.slices
    staged = steps * geometry_of(product).taps if tiling.merges_taps else steps
    if tiling.merges_taps:
        (launch.constants if steps == 1 else launch.uniforms)(by_steps=Divisor(steps, staged))
    return {
        "has_ragged_stage": tiling.step_parts > 1 or staged % (tiling.split_k * staging.steps) != 0,
        "is_stage_exact": 4 * staging.steps <= exact_terms(product),
        "delays_fetches": family.delays_fetches,
        "has_few_registers": family.has_few_registers,
        **(
            define_zero_points(launch, product, product.weights.shape[0], product.source.channels)
            if staging.is_packed
            else {}
        ),
    }


def _split_group(pixel_tiles: int, split_k: int, target: Target) -> Grid:
    """Returns the work group shape for a split-K GEMM that does not stage its operands.

    The group's tiles lie along the pixel axis. If that would leave many threads idle, some lie
    along the output channels instead.
    """
    width = tiles = split_group_size(target) // split_k
    while width > 1 and 4 * (-pixel_tiles % width) > pixel_tiles:
        width //= 2
    return width, tiles // width, split_k
