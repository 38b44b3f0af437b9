"""Convolutions and matrix products, in tiles that are summed in registers."""

import math
from typing import NamedTuple

from tflite_gl.kernels.codegen.dispatch import Destination, Dispatch
from tflite_gl.kernels.codegen.parameters import Divisor
from tflite_gl.kernels.codegen.window import window_uniforms
from tflite_gl.kernels.gemm import Geometry, geometry_of, is_exact_in_floats, start_gemm
from tflite_gl.kernels.logical.operations import (
    Gemm,
)
from tflite_gl.kernels.logical.tensor import (
    ceil_div,
)
from tflite_gl.kernels.ops.kernel import Kernel
from tflite_gl.kernels.ops.reduce import split_reduction
from tflite_gl.kernels.target import MAX_STEPS, Target

# A sum shorter than this is not worth the second dispatch that splitting it needs.
_MIN_STEPS_OF_PART = 32
# llvmpipe takes as long to compile another tile as to waste this in a few hundred runs.
_WORK_WORTH_A_PROGRAM = 2**23
# From here on, a taller tile pays for its longer compilation. Past 14 rows, llvmpipe slows again.
_ROWS_OF_LARGE, _WEIGHTS_OF_LARGE = 128, 2**17
_TALL_TILE_ROWS = 13
_STAGED_DEPTH = 32
_MIN_STAGED_STEPS = 4
_SMALLEST_STAGING_GROUP = 32


class _Tile(NamedTuple):
    pixels: int
    slices: int


class ConvolutionKernel(Kernel[Gemm]):
    name = "convolution"
    computes = Gemm
    tunables = ("tile_rows", "tile_slices", "group_size", "weight_storage", "busy_invocations")

    def lower(self, operation: Gemm, destination: Destination) -> list[Dispatch]:
        target, geometry = destination.target, geometry_of(operation)
        tile = _choose_tile(operation, geometry, target)
        across = ceil_div(geometry.pixels, tile.pixels)
        down = ceil_div(operation.weights.slices, tile.slices)
        tap_parts, step_parts = _parts(operation, geometry, geometry.groups * across * down, target)
        partial, joining = split_reduction(destination, "add", tap_parts * step_parts)
        launch, steps, variant = start_gemm(self.name, operation, partial)
        deep = geometry.groups * tap_parts * step_parts
        taps_per_part, steps_per_part = (
            ceil_div(geometry.taps, tap_parts),
            ceil_div(steps, step_parts),
        )
        launch.uniforms(
            taps=geometry.taps, taps_per_part=taps_per_part, steps_per_part=steps_per_part
        )
        if geometry.window:
            launch.uniforms(**window_uniforms(geometry.window, operation.source))
        if is_deep := deep > 1 or launch.target.family.compiles_slowly:
            launch.uniforms(
                by_groups=Divisor(geometry.groups, deep), step_parts=Divisor(step_parts, deep)
            )
        threads = _staging_group(across, target) if steps >= _MIN_STAGED_STEPS else None
        weights = variant["weights"]
        staged_steps = _STAGED_DEPTH // weights.step_depth if threads else 0
        products = launch.over(
            (across, down, deep),
            work=4 * weights.step_depth * math.prod(tile) * taps_per_part * steps_per_part,
            work_group=(threads, 1, 1) if threads else None,
            shared_bytes=16 * (weights.step_depth + 1) * staged_steps * tile.slices,
            wide=True,
            tile=tile,
            spatial_rank=len(geometry.window.size) if geometry.window else 0,
            is_deep=is_deep,
            has_register_pressure=target.family.has_register_pressure,
            staged_steps=staged_steps,
            **variant,
        )
        return products + joining


def _choose_tile(product: Gemm, geometry: Geometry, target: Target) -> _Tile:
    """The tuned tile, or a smaller one where that would leave most of it or of the device idle."""
    tuning, slices = target.tuning, product.weights.slices
    pixels = tuning.tile_rows if geometry.pixels * 2 > tuning.tile_rows else 1
    columns = tuning.tile_slices
    if geometry.window and pixels > target.family.window_pixels:
        pixels, columns = pixels // 2, max(columns, 2)
    terms = geometry.taps * product.source.channels
    is_crowded = target.family.integer_sums_crowd and not is_exact_in_floats(product, terms)
    if is_crowded and pixels * columns > 2:
        pixels, columns = min(pixels, 2), 1 if geometry.window else 2
    is_large = geometry.pixels >= _ROWS_OF_LARGE and product.weights.size > _WEIGHTS_OF_LARGE
    if not target.family.has_register_pressure and is_large and not geometry.window:
        pixels = max(pixels, min(2 * pixels, _TALL_TILE_ROWS))
    work_of_slice = 4 * geometry.groups * geometry.pixels * terms
    bearable = _WORK_WORTH_A_PROGRAM if target.family.compiles_slowly else 0
    while 3 * (idle := -slices % columns) >= slices and idle * work_of_slice > bearable:
        columns //= 2

    def invocations() -> int:
        return geometry.groups * ceil_div(geometry.pixels, pixels) * ceil_div(slices, columns)

    # Where one work group already fills the device, another tile would only be another program.
    shrinks = tuning.group_size < tuning.busy_invocations
    while shrinks and 4 * invocations() < tuning.busy_invocations and pixels * columns > 2:
        pixels, columns = (pixels // 2, columns) if pixels > columns else (pixels, columns // 2)
    return _Tile(pixels, columns)


def _parts(product: Gemm, geometry: Geometry, tiles: int, target: Target) -> tuple[int, int]:
    """Into how many parts the taps, and each tap's steps, are split.

    That keeps loops short, and lets few pixels with many channels fill a large GPU.
    """
    steps = product.source.slices
    spare = max(target.tuning.busy_invocations // (8 * tiles), 1)
    longest = min(max(ceil_div(steps * geometry.taps, spare), _MIN_STEPS_OF_PART), MAX_STEPS)
    step_parts = ceil_div(steps, longest)
    taps_per_part = longest // ceil_div(steps, step_parts)
    return ceil_div(geometry.taps, taps_per_part), step_parts


def _staging_group(pixel_tiles: int, target: Target) -> int | None:
    """How many invocations stage the same weights, if there are enough to be worth it."""
    size = target.group_size
    if target.tuning.weight_storage != "shared" or 2 * pixel_tiles < min(
        size, _SMALLEST_STAGING_GROUP
    ):
        return None
    while size > _SMALLEST_STAGING_GROUP and 4 * (-pixel_tiles % size) > pixel_tiles:
        size //= 2
    return size
