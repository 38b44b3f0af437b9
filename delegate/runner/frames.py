"""Camera frames, and the model inputs that are cut from them."""

import functools
import math
import operator
import sys
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tflite_gl.compiler.specs import PARAMETERS, PIXELS, ReadFrame
from tflite_gl.kernels.logical import images
from tflite_gl.kernels.logical.images import MAX_TAPS, ImageLayout, taps_of
from tflite_gl.kernels.logical.tensor import INT32, UINT8, Array
from tflite_gl.runner.geometry import FITS, Geometry, fit_region
from tflite_gl.runner.pixel_formats import (
    FORMATS,
    MATRICES,
    RANGES,
    PixelFormat,
    components_of,
    planes_of,
    rgb_to_yuv,
    yuv_to_rgb,
)
from tflite_gl.runner.pixels import from_arrays, from_kept, from_texture
from tflite_gl.runner.resampling import sample, to_type
from tflite_gl.runtime.kept import KeptOnHost, KeptStore, KeptTensor

_PILLOW_MODES = {"rgb": "RGB", "rgba": "RGBA", "gray": "L"}
_UNCHANGED = np.eye(5, 4)


class Frame:
    """An image that any number of models and crops can use. `GLDelegate.frame` makes one."""

    def __init__(
        self,
        store: KeptStore | None,
        pixels: Any,
        format: str,
        matrix: str,
        range: str,
        mean: ArrayLike | None,
        std: ArrayLike | None,
    ) -> None:
        self._format = FORMATS[_choice("format", format, FORMATS)]
        self._colour_space = _choice("matrix", matrix, MATRICES), _choice("range", range, RANGES)
        self._mean, self._std = _normalization(mean, std, len(self._format.planes[0]))
        if isinstance(pixels, KeptTensor | KeptOnHost):
            self.pixels = from_kept(pixels, self._format)
        elif mean is not None or std is not None:
            raise ValueError("only a kept tensor takes mean and std here: pass them to to_tensor()")
        elif isinstance(pixels, int | np.integer):
            self.pixels = from_texture(int(pixels), self._format, store)
        else:
            self.pixels = from_arrays(_unless_pillow(pixels, format), self._format, store)
        self.width, self.height = self.pixels.size

    @property
    def size(self) -> tuple[int, int]:
        return self.width, self.height

    def to_tensor(
        self,
        size: Sequence[int],
        fit: str = "stretch",
        roi: Sequence[float] | None = None,
        mean: ArrayLike | None = None,
        std: ArrayLike | None = None,
        fill: ArrayLike = 0,
        order: str = "rgb",
        filter: str = "bilinear",
        mirror: bool = False,
    ) -> "FrameInput":
        """Returns the frame, or a region of it, as a runner's input of (width, height) pixels.

        The pixels are computed only when the runner runs.
        """
        sides = _sides(size)
        geometry = fit_region(sides, self.size, _choice("fit", fit, FITS), roi, mirror=mirror)
        is_area = _choice("filter", filter, ("bilinear", "area")) == "area"
        order = _choice("order", order, ("rgb", "bgr"))
        return FrameInput(self, sides, geometry, is_area, order, mean, std, fill)

    def read(self, format: str) -> Array:
        """Returns the frame's pixels as a uint8 array in any format, shaped as OpenCV has it."""
        wanted = FORMATS[_choice("format", format, FORMATS)]
        if not wanted.fits(*self.size):
            raise ValueError(
                f"a {self.width}x{self.height} frame has an odd side, so it cannot be {format}"
            )
        parameters = self._parameters_for_reading(wanted)
        layout = ImageLayout(
            1, self.height, self.width, 3 if wanted.is_yuv else len(wanted.planes[0])
        )
        shape = wanted.array_shape(*self.size)
        if store := self.pixels.store:
            source, texture = self.pixels.on_gpu(store)
            spec = ReadFrame(source, layout, wanted.planes * wanted.is_yuv, wanted.shifts)
            words = parameters.reshape(1).view(INT32)
            return np.reshape(store.run(spec, {PIXELS: texture}, {PARAMETERS: words}), shape)
        assert isinstance(self.pixels.elements, np.ndarray)
        image = to_type(sample(self.pixels.elements, parameters, self.size, layout.channels), UINT8)
        return _in_planes(image, wanted) if wanted.is_yuv else np.stack([*image], -1).reshape(shape)

    def parameters(self, order: str, geometry: Geometry, box: tuple[float, float]) -> Array:
        """Returns a `PARAMETERS` record for sampling this frame, with channels in `order`.

        The caller adds the fill colour and the normalization.
        """
        record = self._parameters.copy()
        record["flags"][:2] = True, geometry.repeats_edge
        record["x_row"], record["y_row"] = np.column_stack([geometry.to_frame, box])
        record["inside"] = geometry.inside
        if order.startswith("bgr"):
            record["colour_matrix"] = record["colour_matrix"][:, (2, 1, 0, 3)]
            record["colour_offset"] = record["colour_offset"][[2, 1, 0, 3]]
        return record

    @functools.cached_property
    def _parameters(self) -> Array:
        record, format, components = (
            np.zeros((), images.PARAMETERS),
            self._format,
            self.pixels.components,
        )
        count, names = len(components), format.planes[0]
        record["frame"], record["scale"] = (*self.size, *format.shifts), 1
        for name, numbers in zip(
            ("starts", "row_strides", "column_strides"), zip(*components, strict=True), strict=True
        ):
            record[name][:count] = numbers
        # The caller gives these in the tensor's order of channels. A missing alpha is opaque.
        order = [names.index(name) for name in "rgballl" if name in names] or slice(3)
        is_texture = isinstance(self.pixels.elements, int)
        record["std"][:count] = 255 if is_texture else np.resize(self._std, 4)[order]
        record["mean"][:count], record["mean"][count:] = np.resize(self._mean, 4)[order], 255
        if format.is_yuv:
            record["lowest"][0] = RANGES[self._colour_space[1]][0]
        _set_colours(record, yuv_to_rgb(*self._colour_space) if format.is_yuv else _UNCHANGED)
        return record

    def _parameters_for_reading(self, wanted: PixelFormat) -> Array:
        whole = fit_region(self.size, self.size, "stretch", None, mirror=False)
        record = self.parameters(wanted.name, whole, (1, 1))
        if self._format.is_yuv and (wanted.is_yuv or wanted.name == "gray"):
            # YUV is only repacked. As in OpenCV, its gray is its luma.
            record["lowest"] = 0
            _set_colours(record, _UNCHANGED if wanted.is_yuv else _UNCHANGED[:, (0, 0, 0, 3)])
        elif wanted.is_yuv:
            _set_colours(record, rgb_to_yuv(*self._colour_space))
        return record


class FrameInput:
    """A region of a frame, as a model's input. `Frame.to_tensor` makes one."""

    def __init__(
        self,
        frame: Frame,
        size: tuple[int, int],
        geometry: Geometry,
        is_area: bool,
        order: str,
        mean: ArrayLike | None,
        std: ArrayLike | None,
        fill: ArrayLike,
    ) -> None:
        self.frame, self.size, self.order, self._geometry = frame, size, order, geometry
        self.normalization = None if mean is None and std is None else _normalization(mean, std)
        self.fill = _per_channel("fill", fill)
        self._box, self.taps = (1.0, 1.0), 4
        if is_area:
            across, down = (max(math.hypot(*row[:2]), 1.0) for row in geometry.to_frame)
            if taps_of((across, down)) > MAX_TAPS:
                raise ValueError(
                    f"filter='area' averages at most {MAX_TAPS:,} pixels into one, "
                    f"and this needs {across:.0f}x{down:.0f}"
                )
            # This bound rarely changes with the region, so a new region needs no new plan.
            whole = max(frame.width / size[0], frame.height / size[1], across, down)
            self._box = across, down
            self.taps = 1 << min(taps_of((whole, whole)), MAX_TAPS).bit_length()

    @property
    def matrix(self) -> Array:
        """Returns the 2x3 affine matrix from this input's pixel coordinates to the frame's."""
        return self._geometry.to_frame.copy()

    def to_frame(self, points: ArrayLike) -> Array:
        """Maps the input's pixel coordinates, as (x, y) on the last axis, to the frame's."""
        points, matrix = np.asarray(points, np.float64), self._geometry.to_frame
        if points.shape[-1:] != (2,):
            raise ValueError(f"points of shape {list(points.shape)} do not end in (x, y)")
        return np.asarray(points @ matrix[:, :2].T + matrix[:, 2])

    def parameters(self, channels: int) -> Array:
        """Returns the `PARAMETERS` record for sampling this input, without its normalization."""
        record = self.frame.parameters(self.order * (channels > 1), self._geometry, self._box)
        require_channels("fill", self.fill, channels)
        record["fill"][:channels] = self.fill
        return record


def require_channels(name: str, numbers: Array, channels: int) -> None:
    if numbers.size not in (1, channels):
        raise ValueError(f"{name} has {numbers.size} numbers, for {channels} channel(s)")


def _set_colours(record: Array, affine: Array) -> None:
    record["colour_matrix"], record["colour_offset"] = affine[:4], affine[4]


def _in_planes(yuv: Array, format: PixelFormat) -> Array:
    """Packs a [3, height, width] YUV image in `format`, subsampling chroma as OpenCV does."""
    packed = np.empty(format.array_shape(*yuv.shape[:0:-1]), UINT8)
    chroma = yuv[1:, :: 1 + format.shifts[1], :: 1 + format.shifts[0]]
    if format.shifts == (1, 0):
        chroma = (chroma.astype(INT32) + yuv[1:, :, 1::2] + 1) >> 1
    views = components_of(planes_of(packed, format), format)
    for (_, view), values in zip(views, (yuv[0], *chroma), strict=True):
        view[:] = values
    return packed


def _unless_pillow(pixels: Any, format: str) -> Any:
    """Returns a Pillow image as an array, and anything else as it is."""
    pillow = sys.modules.get("PIL.Image")
    if not (pillow and isinstance(pixels, pillow.Image)):
        return pixels
    if format not in _PILLOW_MODES:
        raise ValueError(f"a Pillow image has the format rgb, rgba or gray, not {format!r}")
    if pixels.mode[0] in "IF":
        raise ValueError(f"a Pillow image of mode {pixels.mode} has over 8 bits: use read_image()")
    mode = _PILLOW_MODES[format]
    return np.asarray(pixels if pixels.mode == mode else pixels.convert(mode))


def _choice(name: str, value: str, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name}={value!r} is not valid; choose from {', '.join(choices)}")
    return value


def _sides(size: Sequence[int]) -> tuple[int, int]:
    try:
        width, height = map(operator.index, size)
    except (TypeError, ValueError):
        width = height = 0
    if min(width, height) <= 0:
        raise ValueError(f"size={size!r} is not (width, height) in whole pixels")
    return width, height


def _normalization(
    mean: ArrayLike | None, std: ArrayLike | None, channels: int | None = None
) -> tuple[Array, Array]:
    means = np.zeros(()) if mean is None else _per_channel("mean", mean)
    deviations = np.ones(()) if std is None else _per_channel("std", std)
    if not deviations.all():
        raise ValueError("std cannot be 0")
    if channels:
        require_channels("mean", means, channels)
        require_channels("std", deviations, channels)
    return means, deviations


def _per_channel(name: str, value: ArrayLike) -> Array:
    try:
        numbers = np.asarray(value, np.float64)
    except (TypeError, ValueError):
        numbers = np.array(np.nan)
    if numbers.ndim > 1 or not numbers.size or not np.isfinite(numbers).all():
        raise ValueError(f"{name}={value!r} is not one finite number, or one for each channel")
    return numbers
