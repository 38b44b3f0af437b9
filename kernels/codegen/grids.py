"""Divides a grid into work groups, within the device's limits and the driver's watchdog time.

By convention, x counts rows or pixels, y counts slices, and z counts anything else.
"""

import itertools
import math
from collections.abc import Iterator

from tflite_gl.kernels.logical.tensor import ceil_div

Grid = tuple[int, int, int]
_TOLERABLE_WASTE = 4 / 3
_BLOCK_WIDTH = 8


def group_counts(grid: Grid, group: Grid) -> Grid:
    x, y, z = map(ceil_div, grid, group)
    return x, y, z


def fitting_group(grid: Grid, size: int, *, wide: bool) -> Grid:
    """Returns the shape of a work group of `size` invocations for a grid.

    It prefers a 2-D block, or with `wide` a line along x, unless another shape leaves far fewer
    invocations idle.
    """
    block, line = (_BLOCK_WIDTH, size // _BLOCK_WIDTH, 1), (size, 1, 1)
    shapes = [line, block] if wide else [block, line]
    costs = {shape: math.prod(group_counts(grid, shape)) for shape in (*shapes, (1, size, 1))}
    return next(s for s, cost in costs.items() if cost <= _TOLERABLE_WASTE * min(costs.values()))


def boxes(counts: Grid, most_in_all: int, most_on_axis: int) -> Iterator[tuple[Grid, Grid]]:
    """Splits a grid of work groups into boxes that are each small enough for one dispatch.

    Yields the coordinates of each box's first work group, and the box's size in work groups.
    """
    sides = [min(count, most_on_axis) for count in counts]
    while math.prod(sides) > most_in_all:
        longest = sides.index(max(sides))
        sides[longest] = ceil_div(sides[longest], 2)
    starts = (range(0, count, side) for count, side in zip(counts, sides, strict=True))
    for x, y, z in itertools.product(*starts):
        width, height, depth = map(min, sides, (counts[0] - x, counts[1] - y, counts[2] - z))
        yield (x, y, z), (width, height, depth)
