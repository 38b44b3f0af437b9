"""Convolutions and matrix products: one register-tiled kernel."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from tflite_gl.kernels.codegen.dispatch import Dispatch, Site
from tflite_gl.kernels.codegen.parameters import Divisor, Parameter
from tflite_gl.kernels.logical.tensor import Tensor, ceil_div
from tflite_gl.kernels.logical.window import Window
from tflite_gl.kernels.operation import Operation, accumulator
from tflite_gl.kernels.ops.reduce import in_parts
from tflite_gl.kernels.target import MAX_STEPS, Tuning

# A sum shorter than this is not worth the second dispatch that splitting it needs.
_LEAST_STEPS_OF_PART = 32


def padded_depth(channels: int) -> int:
    """How many rows of weights a tap needs for this many input channels. The rest hold zero."""
    return channels if channels < 4 else ceil_div(channels, 4) * 4


class _Geometry(NamedTuple):
    """How pixels and groups interleave, in rows of the source and of the result."""

    pixels: int
    groups: int
    pixel_stride: int
    group_stride: int


@dataclass(frozen=True)
class Convolution(Operation):
    """Source [batch, *space, groups, depth] by weights [groups, taps, padded depth, outputs].

    With one group, the source has no axis for it. The result is shaped like the source.
    """

    source: Tensor
    weights: Tensor
    window: Window
    zero_point: int = 0
    """Taken off each integer of the source. The padding counts as this value."""

    @property
    def inputs(self) -> list[Tensor]:
        return [self.source, self.weights]

    def result(self) -> Tensor:
        groups = self.source.shape[len(self.window.size) + 1 : -1]
        shape = (self.source.shape[0], *self.window.output_size, *groups, self.weights.channels)
        return Tensor(shape, accumulator(self.source.dtype))

    def lower(self, site: Site) -> list[Dispatch]:
        space, groups = self.source.shape[1 : len(self.window.size) + 1], self.weights.shape[0]
        pixels = self.source.shape[0] * math.prod(self.window.output_size)
        window = None if self.window.is_pointwise(space) else self.window
        return _lower(self, site, _Geometry(pixels, groups, groups, 1), window)


@dataclass(frozen=True)
class MatrixProduct(Operation):
    """Source [batch, rows, depth] by weights [batch, padded depth, outputs]."""

    source: Tensor
    weights: Tensor
    zero_point: int = 0

    @property
    def inputs(self) -> list[Tensor]:
        return [self.source, self.weights]

    def result(self) -> Tensor:
        shape = (*self.source.shape[:2], self.weights.channels)
        return Tensor(shape, accumulator(self.source.dtype))

    def lower(self, site: Site) -> list[Dispatch]:
        batch, rows, _ = self.source.shape
        return _lower(self, site, _Geometry(rows, batch, 1, rows), None)


def _choose_tile(geometry: _Geometry, slices: int, tuning: Tuning) -> tuple[int, int]:
    """The tuned tile, or a smaller one where that would leave most of it or of the device idle."""
    rows = tuning.tile_rows if geometry.pixels * 2 > tuning.tile_rows else 1
    columns = tuning.tile_slices
    while columns > 1 and 3 * (-slices % columns) >= slices:
        columns //= 2

    def invocations() -> int:
        return geometry.groups * ceil_div(geometry.pixels, rows) * ceil_div(slices, columns)

    # Where one work group already fills the device, another tile would only be another program.
    while tuning.group_size < tuning.busy_invocations > invocations() and rows > 2:
        rows, columns = (rows, columns // 2) if columns > 1 else (rows // 2, columns)
    return rows, columns


def _lower(
    product: Convolution | MatrixProduct, site: Site, geometry: _Geometry, window: Window | None
) -> list[Dispatch]:
    source, weights, tuning = product.source, product.weights, site.target.tuning
    tile_rows, tile_slices = _choose_tile(geometry, weights.slices, tuning)
    pixel_tiles = ceil_div(geometry.pixels, tile_rows)
    slice_tiles = ceil_div(weights.slices, tile_slices)
    tiles = geometry.groups * pixel_tiles * slice_tiles
    steps = source.slices * (window.taps if window else 1)
    parameters: dict[str, Parameter] = {
        "pixels": geometry.pixels,
        "groups": Divisor(geometry.groups),
        "pixel_tiles": Divisor(pixel_tiles),
        "slice_tiles": Divisor(slice_tiles),
        "source_slices": Divisor(source.slices),
        "source_pixel_stride": geometry.pixel_stride * source.slices,
        "source_group_stride": geometry.group_stride * source.slices,
        "output_pixel_stride": geometry.pixel_stride,
        "output_group_stride": geometry.group_stride,
        "filter_group_stride": weights.rows // geometry.groups * weights.slices,
        "zero_point": product.zero_point,
        **(window.parameters(source.shape[1 : len(window.size) + 1]) if window else {}),
    }

    def launch(site: Site, parts: int, loop: dict[str, Parameter]) -> list[Dispatch]:
        return site.launch(
            "convolution",
            invocations=parts * tiles,
            work=16 * tile_rows * tile_slices * ceil_div(steps, parts),
            inputs={"source": source, "weights": weights},
            parameters={**loop, **parameters},
            spatial_rank=len(window.size) if window else 0,
            lanes=min(source.channels, 4),
            tile_rows=tile_rows,
            tile_slices=tile_slices,
        )

    # Few pixels with many channels fill a large GPU only if their sums are split.
    spare = max(tuning.busy_invocations // (4 * tiles), 1)
    steps_per_part = min(max(ceil_div(steps, spare), _LEAST_STEPS_OF_PART), MAX_STEPS)
    return in_parts(site, "add", steps, launch, steps_per_part)
