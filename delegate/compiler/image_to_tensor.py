"""From a frame's bytes to a model's input, as one elementwise expression."""

import functools
from typing import NamedTuple

import numpy as np

from tflite_gl.graph.movement import look_up
from tflite_gl.graph.value import GraphBuilder, Value
from tflite_gl.kernels.logical.expression import Expression, Read, replace_reads
from tflite_gl.kernels.logical.functions import Function
from tflite_gl.kernels.logical.operations import Elementwise
from tflite_gl.kernels.logical.tensor import FLOAT32, INT32, Array, DType, Shape, Tensor
from tflite_gl.kernels.logical.views import strided
from tflite_gl.numerics.casts import cast

# Where red, green, blue and alpha lie in a pixel. A gray pixel is all three colours.
PACKED_FORMATS = {
    "rgb": (0, 1, 2),
    "bgr": (2, 1, 0),
    "rgba": (0, 1, 2, 3),
    "bgra": (2, 1, 0, 3),
    "gray": (0,),
}
YUV_FORMATS = ("nv12", "i420", "yuyv")
# The shares of red and of blue in luma.
MATRICES = {"bt601": (0.299, 0.114), "bt709": (0.2126, 0.0722)}

# The places of an image's parameters: the affine map from its pixels to the frame's; the box that
# is no letterbox bar; three numbers for each channel; and the box to which positions are clamped.
TO_FRAME, INSIDE, FILL, SCALE, OFFSET, CLAMP, PARAMETERS = 0, 6, 10, 14, 18, 22, 26


class FrameSpec(NamedTuple):
    """All of a frame that a plan depends on."""

    format: str
    matrix: str
    width: int
    height: int
    is_texture: bool


class InputSpec(NamedTuple):
    """A model's input, for one image."""

    width: int
    height: int
    colours: tuple[int, ...]
    """Of each channel: 0 to 3 for red, green, blue and alpha. A single channel is gray."""
    channels_first: bool
    dtype: DType

    def shape(self, images: int) -> Shape:
        channels, sides = len(self.colours), (self.height, self.width)
        return (images, channels, *sides) if self.channels_first else (images, *sides, channels)


def image_to_tensor(pixels: Value, frame: FrameSpec, parameters: Value, spec: InputSpec) -> Value:
    """`pixels` is flat, and `parameters` has a row for each image that is cut from the frame."""
    scratch = GraphBuilder(pixels.builder.capacity)
    sampler = _Sampler(
        Value(scratch, pixels.tensor), frame, Value(scratch, parameters.tensor), spec
    )
    result = sampler.result()
    producers = scratch.graph.producers()

    # It is far over the budget of the fusion passes, but gains nothing from being stored.
    @functools.cache
    def inlined(tensor: Tensor) -> Expression:
        operation = producers[tensor].operation
        assert isinstance(operation, Elementwise)
        return replace_reads(
            operation.expression,
            lambda read: inlined(read.tensor) if read.tensor in producers else read,
        )

    return pixels.builder.compute(Elementwise(inlined(result.tensor), result.shape))


class _Sampler:
    """Every value that it computes has the result's shape, so that they all inline."""

    def __init__(self, pixels: Value, frame: FrameSpec, parameters: Value, spec: InputSpec) -> None:
        self._pixels, self._frame, self._parameters, self._spec = pixels, frame, parameters, spec
        self._shape = spec.shape(parameters.shape[0])
        self._axes = (2, 3, 1) if spec.channels_first else (1, 2, 3)

    def result(self) -> Value:
        row, column = (
            self._along(axis, np.arange(self._shape[axis]), FLOAT32) for axis in self._axes[:2]
        )
        a, b, c, d, e, f = map(self._parameter, range(TO_FRAME, INSIDE))
        left, top, right, bottom = map(self._parameter, range(INSIDE, FILL))
        fill, scale, offset = (self._parameter(at, by_channel=True) for at in (FILL, SCALE, OFFSET))
        colour = self._bilinear(column * a + row * b + c, column * d + row * e + f, fill)
        is_shown = (column >= left) & (column < right) & (row >= top) & (row < bottom)
        values = is_shown.choose(colour, fill) * scale + offset
        if self._spec.dtype.kind != "f":
            values = values.apply(Function.ROUND_HALF_EVEN)
        return cast(values, self._spec.dtype)

    def _spread(self, read: Read) -> Value:
        return self._pixels.builder.compute(Elementwise(read, self._shape))

    def _along(self, axis: int, numbers: Array, dtype: DType) -> Value:
        constant = self._pixels.builder.constant(numbers, dtype)
        return self._spread(constant.reshape(len(numbers), *[1] * (3 - axis)).read_as(self._shape))

    def _by_channel(self, numbers: Array | list[int], dtype: DType = FLOAT32) -> Value:
        return self._along(self._axes[2], np.asarray(numbers), dtype)

    def _parameter(self, place: int, *, by_channel: bool = False) -> Value:
        strides = [self._parameters.shape[1], 0, 0, 0]
        strides[self._axes[2]] = int(by_channel)
        return self._spread(Read(self._parameters.tensor, (strided(self._shape, strides, place),)))

    def _bilinear(self, x: Value, y: Value, fill: Value) -> Value:
        """A tap outside the frame has the fill, as in warpAffine."""
        width, height = self._frame.width, self._frame.height
        low_x, low_y, high_x, high_y = map(self._parameter, range(CLAMP, PARAMETERS))
        (left, across), (top, down) = _split(x.clip(low_x, high_x)), _split(y.clip(low_y, high_y))

        def tap(x: Value, y: Value) -> Value:
            nearest_x, nearest_y = x.clip(0, width - 1), y.clip(0, height - 1)
            is_inside = x.equal(nearest_x) & y.equal(nearest_y)
            return is_inside.choose(self._colour(nearest_x, nearest_y), fill)

        upper, lower = (_blend(tap(left, y), tap(left + 1, y), across) for y in (top, top + 1))
        return _blend(upper, lower, down)

    def _byte(self, index: Value) -> Value:
        byte = look_up(self._pixels, index)
        return byte * 255 if self._frame.is_texture else byte.astype(FLOAT32)

    def _colour(self, x: Value, y: Value) -> Value:
        frame, colours = self._frame, list(self._spec.colours)
        pixel = y * frame.width + x
        if frame.format in YUV_FORMATS:
            return self._from_yuv(x, y, pixel)
        places = PACKED_FORMATS[frame.format]
        start = pixel * (4 if frame.is_texture else len(places))
        if len(colours) == 1 and len(places) > 1:
            return _gray([self._byte(start + place) for place in places[:3]])
        offsets = [places[min(colour, len(places) - 1)] for colour in colours]
        colour = self._byte(start + self._by_channel(offsets, INT32))
        return colour if len(places) == 4 else self._opaque(colour)

    def _opaque(self, colour: Value) -> Value:
        if len(self._spec.colours) < 4:
            return colour
        return self._by_channel(list(self._spec.colours)).equal(3).choose(255, colour)

    def _from_yuv(self, x: Value, y: Value, pixel: Value) -> Value:
        """Limited range, with each chroma sample repeated, as OpenCV's cvtColor has it."""
        width, area = self._frame.width, self._frame.width * self._frame.height
        if self._frame.format == "yuyv":
            at_y, at_u, apart = pixel * 2, (pixel & -2) * 2 + 1, 2
        elif self._frame.format == "nv12":
            at_y, at_u, apart = pixel, (y >> 1) * width + (x & -2) + area, 1
        else:
            at_y, at_u, apart = pixel, (y >> 1) * (width // 2) + (x >> 1) + area, area // 4
        luma = (self._byte(at_y) - 16).clip(0, 255) * (255 / 219)
        u, v = self._byte(at_u) - 128, self._byte(at_u + apart) - 128
        red, blue = MATRICES[self._frame.matrix]
        green = 1 - red - blue
        of_u = np.array([0, -blue / green, 1, 0]) * (1 - blue) * (255 / 112)
        of_v = np.array([1, -red / green, 0, 0]) * (1 - red) * (255 / 112)
        colours = list(self._spec.colours)
        if len(colours) == 1:
            return _gray([(luma + u * of_u[n] + v * of_v[n]).clip(0, 255) for n in range(3)])
        colour = luma + u * self._by_channel(of_u[colours]) + v * self._by_channel(of_v[colours])
        return self._opaque(colour.clip(0, 255))


def _gray(colours: list[Value]) -> Value:
    red, green, blue = colours
    return red * 0.299 + green * 0.587 + blue * 0.114


def _split(position: Value) -> tuple[Value, Value]:
    """The pixel before a position, and the weight of the one after it."""
    low = position.apply(Function.FLOOR)
    return low.astype(INT32), position - low


def _blend(a: Value, b: Value, weight: Value) -> Value:
    return a + (b - a) * weight
