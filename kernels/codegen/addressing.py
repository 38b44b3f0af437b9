"""Chooses the cheapest way for an expression to read a tensor through its views."""

from enum import Enum, auto

from tflite_gl.kernels.logical.expression import Read
from tflite_gl.kernels.logical.tensor import Tensor, same_texels
from tflite_gl.kernels.logical.views import Axis, View


class Addressing(Enum):
    """How a shader indexes the tensor that an expression reads: by row, texel or element."""

    CHANNEL = auto()
    """No index is needed, because every row reads the same source row."""
    NARROWER = auto()
    """No index is needed: each row reads the same row of a source that has fewer channels.

    The missing channels read as zero.
    """
    ROWS = auto()
    TEXELS = auto()
    ELEMENT = auto()
    """The index selects one element, which is broadcast to all four lanes of the texel."""
    LANES = auto()
    """Each of the texel's four lanes is fetched separately, with its own element index."""


def addressing(read: Read, grid: Tensor) -> tuple[Addressing, list[View]]:
    """Returns the cheapest addressing mode for evaluating `read` at each texel of `grid`.

    It also returns the read's views, rescaled to count rows, texels or elements to match the mode.
    """
    source, channels = read.tensor, grid.channels

    def in_units(unit: int) -> list[View] | None:
        views = [scaled for view in read.views if (scaled := view.in_units(unit)) is not None]
        return views if len(views) == len(read.views) else None

    rows = in_units(channels) if source.channels == channels else None
    if rows is not None and source.rows == 1 and not read.padded:
        return Addressing.CHANNEL, []
    if rows is not None:
        return Addressing.ROWS, rows
    if _only_pads_channels(read, grid):
        return Addressing.NARROWER, []
    if not read.views and same_texels(source, grid):
        return Addressing.TEXELS, []
    if source.channels % 4 == channels % 4 == 0 and (texels := in_units(4)) is not None:
        return Addressing.TEXELS, texels
    views = [view.simplified() for view in read.views]
    if channels == 1 or (views and _repeats_across_lanes(views[0], channels)):
        return Addressing.ELEMENT, views
    return Addressing.LANES, views


def _only_pads_channels(read: Read, grid: Tensor) -> bool:
    rows, width = grid.rows, read.tensor.channels
    padding = View((Axis(rows, width, 0, rows), Axis(grid.channels, 1, 0, width))).simplified()
    fits = width < grid.channels and not any(read.fill_bits or b"")
    return fits and [view.simplified() for view in read.views] == [padding]


def _repeats_across_lanes(view: View, channels: int) -> bool:
    last = view.axes[-1]
    whole_texels = last.size % channels == 0 or last.size % 4 == channels % 4 == 0
    return last.stride == 0 and not last.padded and whole_texels
