"""The operation that turns a frame's pixels into a model's input."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tflite_gl.kernels.logical.operations import Operation
from tflite_gl.kernels.logical.tensor import FLOAT32, Shape, Tensor

# Each image's parameters, four words to a field. A frame has up to four components: red, green,
# blue and alpha, or Y, U and V. Formats and crops differ only in these numbers, so one program
# serves them all.
PARAMETERS = np.dtype(
    [
        ("flags", "i4", 4),  # whether to compute this image, and whether the frame's edge repeats
        ("x_row", "f4", 4),  # a row of the affine map into the frame, then the filter's width
        ("y_row", "f4", 4),  # the other row, then the filter's height
        ("inside", "f4", 4),  # the left, top, right and bottom of what is not a letterbox bar
        ("fill", "f4", 4),
        ("scale", "f4", 4),
        ("offset", "f4", 4),  # a channel of the result is colour * scale + offset
        ("frame", "i4", 4),  # the width, the height, and the chroma's subsampling as shifts
        ("starts", "i4", 4),  # each component's first element
        ("row_strides", "i4", 4),
        ("column_strides", "i4", 4),
        ("std", "f4", 4),
        ("mean", "f4", 4),
        ("lowest", "f4", 4),  # a component is element * std + mean, rounded, from this up to 255
        ("colour_matrix", "f4", (4, 4)),  # a row for each component; alpha is never changed
        ("colour_offset", "f4", 4),
    ]
)
PARAMETER_WORDS = PARAMETERS.itemsize // 4
GRAY_WEIGHTS = (0.299, 0.587, 0.114)
# llvmpipe ends a shader's loops after 65,535 iterations, and a texel may hold four pixels.
MAX_TAPS = 15_000


class ImageLayout(NamedTuple):
    """How a tensor holds a batch of images."""

    images: int
    height: int
    width: int
    channels: int
    channels_first: bool = False
    clip_length: int = 1
    """The number of frames in a video clip.

    With `channels_first`, each channel stores that many consecutive images.
    """

    @property
    def shape(self) -> Shape:
        if not self.channels_first:
            return self.images, self.height, self.width, self.channels
        clips = self.images // self.clip_length
        return clips, self.channels, self.clip_length * self.height, self.width


@dataclass(frozen=True)
class ImageToTensor(Operation):
    """Converts a frame's colours, and resamples it through an affine map and a box filter.

    Only the images of the batch that `parameters` enables are written. A batch made from several
    frames therefore takes one run for each frame, all into the same texture.
    """

    pixels: Tensor
    parameters: Tensor
    layout: ImageLayout
    is_normalized: bool
    """Whether pixel values range from 0 to 1, as they do when read from a caller's texture."""
    taps: int

    def result(self) -> Tensor:
        return Tensor(self.layout.shape, FLOAT32)


def taps_of(box: tuple[float, float]) -> int:
    """Returns the most pixels that a box filter of this width and height can touch."""
    return math.prod(math.ceil(side) + 1 for side in box)
