"""Convolutions and matmuls as a GEMM, in tiles that are summed in registers."""

import math

from tflite_gl.kernels.codegen.dispatch import Dispatch
from tflite_gl.kernels.codegen.grids import Grid
from tflite_gl.kernels.codegen.launch import Destination
from tflite_gl.kernels.codegen.parameters import Divisor
from tflite_gl.kernels.codegen.window import window_uniforms
from tflite_gl.kernels.gemm import geometry_of, start_gemm
from tflite_gl.kernels.logical.operations import Gemm, RoutedMatMul
from tflite_gl.kernels.logical.tensor import ceil_div
from tflite_gl.kernels.ops.kernel import Kernel
from tflite_gl.kernels.ops.reduce import split_reduction
from tflite_gl.kernels.target import Target
from tflite_gl.kernels.tiling import choose_tiling, split_group_size

_STAGED_DEPTH = 32
_MIN_STAGED_STEPS = 4
_SMALLEST_STAGING_GROUP = 32
_TEXEL_BYTES = 16


class ConvolutionKernel(Kernel[Gemm]):
    name = "convolution"
    computes = Gemm
    tunables = ("tile_rows", "tile_slices", "group_size", "weight_storage", "busy_invocations")

    def applies(self, operation: Gemm, target: Target) -> bool:
        return not isinstance(operation, RoutedMatMul)

    def lower(self, operation: Gemm, destination: Destination) -> list[Dispatch]:
        target, geometry = destination.target, geometry_of(operation)
        tile, split_k, tap_parts, step_parts = choose_tiling(operation, geometry, target)
        partial, joining = split_reduction(destination, "add", tap_parts * step_parts)
        launch, steps, variant = start_gemm(self.name, operation, partial)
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

        step_depth, staged_steps, shared_texels = variant["weights"].step_depth, 0, 0
        if split_k > 1:
            work_group: Grid | None = _split_group(across, split_k, target)
            shared_texels = math.prod(tile) * split_group_size(target)
        elif work_group := _staging_group(across, steps, target):
            staged_steps = _STAGED_DEPTH // step_depth
            shared_texels = (step_depth + 1) * staged_steps * tile.slices
        products = launch.over(
            (across, down, deep * split_k),
            work=4
            * step_depth
            * math.prod(tile)
            * taps_per_part
            * ceil_div(steps_per_part, split_k),
            work_group=work_group,
            shared_bytes=shared_texels * _TEXEL_BYTES,
            wide=True,
            tile=tile,
            split_k=split_k,
            spatial_rank=len(geometry.window.size) if geometry.window else 0,
            is_deep=is_deep,
            has_register_pressure=target.family.has_register_pressure,
            staged_steps=staged_steps,
            **variant,
        )
        return products + joining


def _split_group(pixel_tiles: int, split_k: int, target: Target) -> Grid:
    """Its tiles lie along the pixels, unless that leaves many idle."""
    width = tiles = split_group_size(target) // split_k
    while width > 1 and 4 * (-pixel_tiles % width) > pixel_tiles:
        width //= 2
    return width, tiles // width, split_k


def _staging_group(pixel_tiles: int, steps: int, target: Target) -> Grid | None:
    """The threads that stage the same weights, if there are enough to be worth it."""
    size = target.group_size
    is_wanted = target.tuning.weight_storage == "shared" and steps >= _MIN_STAGED_STEPS
    if not is_wanted or 2 * pixel_tiles < min(size, _SMALLEST_STAGING_GROUP):
        return None
    while size > _SMALLEST_STAGING_GROUP and 4 * (-pixel_tiles % size) > pixel_tiles:
        size //= 2
    return size, 1, 1
