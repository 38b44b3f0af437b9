"""Chooses the tile and work group of a GEMM that stages both operands in shared memory.

Large tiles and groups reuse each fetch the most, but on a small layer they extend past the result
and leave the GPU idle. So the run time of each shape within the tuning's limits is roughly
estimated, and the fastest is chosen.
"""

import functools
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from tflite_gl.kernels.codegen.grids import Grid
from tflite_gl.kernels.codegen.variants import Tile
from tflite_gl.kernels.logical.tensor import ceil_div
from tflite_gl.kernels.target import Target

TEXEL_BYTES = 16
_SIDES = (1, 2, 4, 8, 16, 32, 64)
_WIDTHS = (*range(3, 17), 32, 64)
_LARGEST_SPLIT, _WAVE = 16, 32
# With more shared memory than this, too few groups fit on a compute unit.
_MAX_SHARED_BYTES, _SHARED_BYTES_PER_THREAD = 32768, 160
# A thread holds all of a stage's fetches in registers.
_MAX_FETCHES, _FEW_FETCHES = 12, 6
# A stage is unrolled, so this bounds its steps times its tile's texels.
_MAX_UNROLLED = 64
# These costs are estimates, in the time of one multiply-add.
_SHARED_ACCESS, _FETCH, _EPILOGUE, _SETUP, _LATENCY = 2, 40, 40, 80, 200
# `busy_invocations` gives each of the GPU's lanes about this many threads.
_THREADS_PER_LANE = 8


class Problem(NamedTuple):
    """The sizes and arithmetic of a GEMM, as needed to choose its shared-memory tiling."""

    groups: int
    pixels: int
    slices: int
    taps: int
    steps: int
    """The number of steps along K for each filter position. A step covers four input channels."""
    exact_steps: int
    """The most steps (of four input channels) that one accumulator can sum without rounding."""
    is_packed: bool
    """Whether 8-bit operands stay packed four to a word, for the dot product instruction."""


class Staging(NamedTuple):
    tile: Tile
    group: Grid
    """The work group's size, in threads along the pixels, the output slices and K."""
    steps: int
    """The steps along K, of four input channels each, that a thread sums between two barriers."""
    is_packed: bool

    @property
    def own_pixels(self) -> int:
        """The number of pixels whose inputs each thread fetches."""
        return ceil_div(self.tile.pixels, self.group[1])

    @property
    def fetches(self) -> int:
        """The number of texels that each thread fetches each time shared memory is refilled."""
        (pixels, slices), (across, down, _) = self.tile, self.group
        items = ceil_div(self.steps * slices, across)
        return ceil_div(self.steps * pixels, down) + items * (1 if self.is_packed else 4)

    @property
    def inputs_pitch(self) -> int:
        """The stride between two tiles' inputs in shared memory, in texels or, if packed, in words.

        It is an odd number of texels, which avoids bank conflicts.
        """
        per_texel = 4 if self.is_packed else 1
        return (ceil_div(self.steps * self.tile.pixels, per_texel) | 1) * per_texel

    @property
    def weights_pitch(self) -> int:
        """The stride between two tiles' weights in shared memory, in texels.

        It is odd, which avoids bank conflicts.
        """
        return self.steps * self.tile.slices * (1 if self.is_packed else 4) | 1

    @property
    def shared_texels(self) -> int:
        """The size in texels of the shared array for the weights.

        The array is then reused for the partial sums of split-K.
        """
        _, down, split_k = self.group
        sums = math.prod(self.tile) * math.prod(self.group) if split_k > 1 else 0
        return max(self.weights_pitch * down * split_k, sums)

    @property
    def shared_bytes(self) -> int:
        across, _, split_k = self.group
        inputs = split_k * across * self.inputs_pitch
        return TEXEL_BYTES * self.shared_texels + inputs * (4 if self.is_packed else TEXEL_BYTES)


@functools.lru_cache(maxsize=256)
def choose_staging(problem: Problem, largest: Tile, target: Target) -> Staging | None:
    """Returns the tile and work group with the least estimated time, or None if none fits."""
    room = min(target.limits.shared_bytes, _MAX_SHARED_BYTES)
    fetches = _FEW_FETCHES if target.family.has_few_registers else _MAX_FETCHES
    candidates = _candidates(problem, largest, target)
    fitting = (each for each in candidates if each.fetches <= fetches and each.shared_bytes <= room)
    return min(fitting, key=lambda each: _estimate(each, problem, target), default=None)


def _candidates(problem: Problem, largest: Tile, target: Target) -> Iterator[Staging]:
    sizes = range(
        target.group_size,
        min(4 * target.group_size, target.limits.group_size) + 1,
        min(target.group_size, _WAVE),
    )
    splits = [side for side in _SIDES if side <= min(_LARGEST_SPLIT, problem.steps)]
    groups = [g for g in itertools.product(_WIDTHS, _SIDES, splits) if math.prod(g) in sizes]
    sides = ([side for side in _SIDES if most // 4 <= side <= most] for most in largest)
    for tile, group in itertools.product(map(Tile._make, itertools.product(*sides)), groups):
        steps = ceil_div(problem.steps, group[2])
        deepest = min(target.tuning.step_depth // 4, ceil_div(_MAX_UNROLLED, math.prod(tile)))
        fewest = ceil_div(steps, deepest)
        for depth in {ceil_div(steps, stages) for stages in (fewest, fewest + 1, 2 * fewest)}:
            is_exact = problem.taps * depth * ceil_div(steps, depth) <= problem.exact_steps
            # A second set of accumulators needs the registers of half the tile. Where registers
            # are few, so does a window's position together with split-K.
            is_tight = target.family.has_few_registers and problem.taps > 1 and group[2] > 1
            if (is_exact and not is_tight) or tile != largest or tile == (1, 1):
                yield Staging(tile, group, depth, problem.is_packed)


def _estimate(staging: Staging, problem: Problem, target: Target) -> float:
    """Estimates a staged GEMM's run time, as its instruction time plus its memory latency."""
    (pixels, slices), (across, down, split_k), steps, is_packed = staging
    texels, size, words = pixels * slices, across * down * split_k, 1 if is_packed else 4
    stages = problem.taps * ceil_div(problem.steps, split_k * steps)
    step = 4 * words * texels + _SHARED_ACCESS * (pixels * words / 4 + slices * words)
    stage = (
        steps * step
        + _FETCH * staging.fetches
        + 8 * texels * (stages * steps > problem.exact_steps)
    )
    joining = 8 * _SHARED_ACCESS * max(texels, split_k) * (split_k > 1)
    instructions = _SETUP + stages * stage + joining + _EPILOGUE * ceil_div(texels, split_k)

    blocks = ceil_div(problem.pixels, pixels * across) * ceil_div(problem.slices, slices * down)
    load = problem.groups * blocks * size / target.tuning.busy_invocations
    crowding = max(staging.shared_bytes / (size * _SHARED_BYTES_PER_THREAD), 1)
    computing = instructions * max(load * _THREADS_PER_LANE, 1)
    return computing + _LATENCY * stages * max(load * crowding, 1)
