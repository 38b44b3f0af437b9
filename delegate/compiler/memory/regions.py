"""Describes where one tensor's texels lie inside another's, so that both can use one texture."""

import math
from dataclasses import replace
from typing import NamedTuple

from tflite_gl.kernels.logical.expression import Read
from tflite_gl.kernels.logical.operations import Concatenation
from tflite_gl.kernels.logical.tensor import Tensor
from tflite_gl.kernels.storage import Storage


class Block(NamedTuple):
    """A region of a tensor: the same range of 4-channel slices in each of evenly spaced rows."""

    first_row: int
    first_slice: int
    row_step: int = 1

    @property
    def needs_linear_layout(self) -> bool:
        return self.row_step != 1

    def storage(self, part: Tensor, whole: Tensor, storage: Storage) -> Storage | None:
        first = storage.first_slice + self.first_row * storage.row_slices + self.first_slice
        return replace(storage, first_slice=first, row_slices=storage.row_slices * self.row_step)


class SliceRun(NamedTuple):
    """A region of a tensor that is one contiguous range of 4-channel slices.

    The tensor that aliases this region may have a different row length.
    """

    first_slice: int

    @property
    def needs_linear_layout(self) -> bool:
        return True

    def storage(self, part: Tensor, whole: Tensor, storage: Storage) -> Storage | None:
        if not storage.is_unbroken(whole):
            return None
        return replace(storage.reshaped(part), first_slice=storage.first_slice + self.first_slice)


Region = Block | SliceRun


def region_of_read(read: Read, part: Tensor) -> Region | None:
    """Returns the region of the source tensor that a reshape or a slice can alias.

    Returns None if the result would start within a texel, or if other data would occupy the padding
    lanes after its last channel.
    """
    whole = read.tensor
    if len(read.views) > 1 or read.padded:
        return None
    offset, row_stride = 0, part.channels
    if read.views:
        view = read.views[0].simplified()
        offset = view.offset
        if not view.is_run:
            if [(axis.size, axis.stride) for axis in view.axes[1:]] != [(part.channels, 1)]:
                return None
            row_stride = view.axes[0].stride
    row, channel = divmod(offset, whole.channels)
    row_step, drift = divmod(row_stride, whole.channels) if part.rows > 1 else (1, 0)
    end = channel + part.channels
    ends_well = end == whole.channels or (end < whole.channels and end % 4 == 0)
    if channel % 4 == 0 and ends_well and row_step > 0 and not drift:
        return Block(row, channel // 4, row_step)
    is_run = row_stride == part.channels
    return (
        SliceRun(offset // 4)
        if is_run and not (offset | part.channels | whole.channels) % 4
        else None
    )


def regions_of_pieces(concatenation: Concatenation) -> list[Block] | None:
    """Returns the region that each input of a concatenation occupies in the result.

    Returns None if some input would start within a texel, or its rows would be unevenly spaced.
    """
    pieces, axis, shape = concatenation.pieces, concatenation.axis, concatenation.result().shape
    regions, start = [], 0
    is_last_axis, lines = axis == len(shape) - 1, math.prod(shape[:axis])
    for piece in pieces:
        if is_last_axis and start % 4 == 0:
            regions.append(Block(0, start // 4))
        elif not is_last_axis and lines == 1:
            regions.append(Block(start, 0))
        elif not is_last_axis and piece.rows == lines:
            regions.append(Block(start, 0, row_step=math.prod(shape[axis:-1])))
        else:
            return None
        start += piece.channels if is_last_axis else piece.rows // lines
    return regions
