"""Divides a GEMM among threads: chooses each thread's tile of the result, and split-K."""

import functools
from typing import NamedTuple

from tflite_gl.kernels.codegen.variants import Tile
from tflite_gl.kernels.dot_product import can_pack
from tflite_gl.kernels.gemm import Geometry, exact_terms
from tflite_gl.kernels.logical.operations import Gemm
from tflite_gl.kernels.logical.tensor import ceil_div
from tflite_gl.kernels.staging import Problem, Staging, choose_staging
from tflite_gl.kernels.target import MAX_STEPS, Target

# While the GPU has idle cores, a longer loop is split, but into none shorter than the second.
_LONG_LOOP, _SHORT_LOOP = 128, 8
# Cutting a sum into parts takes a second dispatch, which shorter parts are not worth.
_MIN_STEPS_OF_PART = 32
# There are few choices of split-K, since each is another program.
_SPLITS = (4, 16, 32)
# The partial sums of such a tile and group fill the 16 KiB of shared memory that all devices have.
_LARGEST_SPLIT_TILE, _LARGEST_SPLIT_GROUP = 8, 128
# On llvmpipe, compiling another tile costs as much as a few hundred runs of this much work.
_WORK_WORTH_A_PROGRAM = 2**23
# In a layer this large, a taller tile repays its compilation. Past 14 rows, llvmpipe slows again.
_ROWS_OF_LARGE, _WEIGHTS_OF_LARGE = 128, 2**17
_TALL_TILE_ROWS = 13
# With fewer steps, the barriers of staging cost more than it saves.
_MIN_STAGED_STEPS = 4
# An unstaged step's depth, times its tile's texels, may be this much without a spill.
_STEP_REGISTERS = 32


class Tiling(NamedTuple):
    tile: Tile
    split_k: int
    """The number of threads in a work group that share each tile."""
    step_depth: int
    """The number of input channels that one iteration of the inner loop covers."""
    staging: Staging | None
    merges_taps: bool
    """Whether the filter positions and the input channels are merged into one loop over K.

    One load of shared memory can then cover several filter positions.
    """
    tap_parts: int
    step_parts: int
    """The number of parts into which the sum over input channels is split.

    `tap_parts` splits the filter positions likewise. A later dispatch adds up all the parts.
    """

    def own_channels(self, channels: int) -> int:
        """Returns the most input channels that one thread sums for each filter position."""
        turn = self.step_depth * (self.staging.steps if self.staging else 1)
        return turn * ceil_div(channels, turn * self.split_k)


def choose_tiling(product: Gemm, geometry: Geometry, target: Target) -> Tiling:
    steps = product.source.slices
    merges_taps = steps < _MIN_STAGED_STEPS and steps * geometry.taps <= MAX_STEPS
    if staging := _staging(product, geometry, target, merges_taps=merges_taps):
        tile, split_k = staging.tile, staging.group[2]
        if merges_taps:
            return Tiling(tile, split_k, 4, staging, True, 1, 1)
    else:
        tile, split_k = _unstaged_tile(product, geometry, target)
    threads, busy = _tiles(product, geometry, tile) * split_k, target.tuning.busy_invocations

    spare = max(busy // (8 * threads), 1)
    shortest = _MIN_STEPS_OF_PART if target.family.has_slow_barriers else _LONG_LOOP
    shortest *= split_k * (staging.steps if staging else 1)
    is_busy = threads >= busy or target.family.has_slow_barriers
    longest = ceil_div(steps * geometry.taps, spare) if is_busy or split_k == 1 else 0
    longest = min(max(longest, shortest), MAX_STEPS)
    step_parts = ceil_div(steps, longest)
    tap_parts = ceil_div(geometry.taps, longest // ceil_div(steps, step_parts))
    depth = 4 if staging or step_parts > 1 else _step_depth(product, tile, split_k, target)
    return Tiling(tile, split_k, depth, staging, False, tap_parts, step_parts)


def split_group_size(target: Target) -> int:
    return min(2 * target.group_size, _LARGEST_SPLIT_GROUP, target.limits.group_size)


def _tiles(product: Gemm, geometry: Geometry, tile: Tile) -> int:
    down = ceil_div(product.weights.slices, tile.slices)
    return geometry.groups * ceil_div(geometry.pixels, tile.pixels) * down


def _staging(
    product: Gemm, geometry: Geometry, target: Target, *, merges_taps: bool
) -> Staging | None:
    tuning, taps, steps = target.tuning, geometry.taps, product.source.slices
    if merges_taps:
        taps, steps = 1, taps * steps
    is_wanted = tuning.weight_storage == "shared" and not target.family.has_slow_barriers
    if not is_wanted or steps < _MIN_STAGED_STEPS:
        return None
    is_packed = tuning.dot_product and can_pack(product)
    # Packed products are summed as integers, and so are those of which a float holds no whole step.
    exact_steps = 0 if is_packed else exact_terms(product) // 4
    sizes = geometry.groups, geometry.pixels, product.weights.slices, taps, steps
    problem = Problem(*sizes, exact_steps or steps * taps, is_packed)
    return choose_staging(problem, Tile(tuning.tile_rows, tuning.tile_slices), target)


def _unstaged_tile(product: Gemm, geometry: Geometry, target: Target) -> tuple[Tile, int]:
    """Returns the tile and split-K factor for a GEMM that does not stage its operands.

    If the GPU would be partly idle, K is split first, and only then is the tile made smaller.
    """
    tuning, tile = target.tuning, _fitting_tile(product, geometry, target)
    tiles = functools.partial(_tiles, product, geometry)
    if (split_k := _split_k(tiles(tile), product.source.slices, geometry.taps, target)) > 1:
        tile = _for_split_k(tile, geometry, target)
        # A window leaves Mali no registers in which to unpack a second slice of fp16 weights.
        if target.family.second_sums_spill and geometry.window and target.stores_fp16:
            tile = Tile(tile.pixels, 1)
    # If one work group already fills the device, a smaller tile would only add another program.
    shrinks = tuning.group_size < tuning.busy_invocations
    while shrinks and 4 * tiles(tile) * split_k < tuning.busy_invocations and sum(tile) > 3:
        tile = tile.halved()
    return tile, split_k


def _step_depth(product: Gemm, tile: Tile, split_k: int, target: Target) -> int:
    """Returns the input channels per inner-loop iteration, for a GEMM without operand staging.

    A small tile leaves registers for more channels.
    """
    channels = product.source.channels
    room = _STEP_REGISTERS // max(tile.pixels * tile.slices, 2)
    deepest = min(target.tuning.step_depth, room, channels // split_k, exact_terms(product))
    return next((depth for depth in (16, 8) if depth <= deepest and channels % depth == 0), 4)


def _fitting_tile(product: Gemm, geometry: Geometry, target: Target) -> Tile:
    """Returns the tuned tile, or a smaller one under register pressure or for a small result."""
    tuning, family, slices = target.tuning, target.family, product.weights.slices
    pixels = tuning.tile_rows if geometry.pixels * 2 > tuning.tile_rows else 1
    columns = tuning.tile_slices
    if geometry.window and pixels > family.window_pixels:
        pixels, columns = pixels // 2, min(2 * columns, 4)
    terms = geometry.taps * product.source.channels
    would_spill = family.second_sums_spill and terms > exact_terms(product)
    if would_spill and pixels * columns > 2:
        pixels, columns = min(pixels, 2), 1 if geometry.window else 2
    elif family.second_sums_spill and product.block_scales:
        pixels = min(pixels, 3)
    is_large = geometry.pixels >= _ROWS_OF_LARGE and product.weights.size > _WEIGHTS_OF_LARGE
    if not family.has_register_pressure and is_large and not geometry.window:
        pixels = max(pixels, min(2 * pixels, _TALL_TILE_ROWS))
    work_of_slice = 4 * geometry.groups * geometry.pixels * terms
    tolerable_waste = _WORK_WORTH_A_PROGRAM if family.compiles_slowly else 0
    while 3 * (idle := -slices % columns) >= slices and idle * work_of_slice > tolerable_waste:
        columns //= 2
    return Tile(pixels, columns)


def _split_k(tiles: int, steps: int, taps: int, target: Target) -> int:
    busy, split_k = target.tuning.busy_invocations, 1
    if target.family.has_slow_barriers:
        return 1
    for more in _SPLITS:
        trip_count, threads = taps * ceil_div(steps, split_k), tiles * split_k
        is_needed = threads < busy and (trip_count > _LONG_LOOP or 4 * threads < busy)
        is_possible = more <= min(steps, steps * taps // _SHORT_LOOP, split_group_size(target) // 4)
        if is_needed and is_possible:
            split_k = more
    return split_k


def _for_split_k(tile: Tile, geometry: Geometry, target: Target) -> Tile:
    """Returns `tile` adjusted for split-K without operand staging in shared memory.

    It trades output slices for pixels, so that more pixels share each fetch of a weight.
    """
    while tile.pixels * tile.slices > _LARGEST_SPLIT_TILE:
        tile = tile.halved()
    most = min(geometry.pixels, target.family.window_pixels if geometry.window else geometry.pixels)
    while tile.slices > tile.pixels and 2 * tile.pixels <= most:
        tile = Tile(2 * tile.pixels, tile.slices // 2)
    # With the weights of four slices in registers, Intel falls back to SIMD8.
    return Tile(tile.pixels, min(tile.slices, 2))
