"""Frames on the GPU, and the model inputs that are cut from them."""

import itertools
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tflite_gl.compiler import image_to_tensor as conversion
from tflite_gl.compiler.boundary import BoundTexture
from tflite_gl.compiler.graph_io import GraphIO
from tflite_gl.compiler.image_to_tensor import FrameSpec, InputSpec
from tflite_gl.errors import DelegateError
from tflite_gl.graph.movement import concatenate
from tflite_gl.graph.value import Value
from tflite_gl.kernels.formats import texture_format
from tflite_gl.kernels.logical.tensor import FLOAT32, INT8, UINT8, Array, Shape, Tensor
from tflite_gl.runner.geometry import fit_region
from tflite_gl.runner.pixel_formats import frame_size, require_format
from tflite_gl.runtime.bindings import inspect_texture
from tflite_gl.runtime.kept import KeptStore, KeptTensor, texture_name
from tflite_gl.stock.signatures import Port

_ORDERS = {"rgb": (0, 1, 2, 3), "bgr": (2, 1, 0, 3)}
_RESULT = -1


class Frame:
    """An image on the GPU, for any number of models and crops."""

    def __init__(self, store: KeptStore, pixels: Any, format: str, matrix: str) -> None:
        require_format(format, matrix)
        limits, self._store = store.engine.target.limits, store
        self._pixels: KeptTensor | int
        if is_texture := isinstance(pixels, int | np.integer):
            self._pixels = int(pixels)
            self.height, self.width = _texture_size(store, self._pixels, format)
        else:
            self.width, self.height = frame_size(pixels, format)
            if max(self.size) > limits.texture_size or pixels.size > 4 * limits.tensor_texels:
                raise ValueError(
                    f"a frame of {self.width}x{self.height} is over the device's limit of "
                    f"{limits.texture_size} a side, and {4 * limits.tensor_texels:,} bytes"
                )
            self._pixels = store.upload(pixels, (pixels.size,))
        self._spec = FrameSpec(format, matrix, *self.size, is_texture)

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
    ) -> "FrameInput":
        """An input of (width, height) pixels for a runner. Nothing is computed until it runs."""
        return FrameInput(self, size, fit, roi, mean, std, fill, order)


class FrameInput:
    """A part of a frame, as a model's input."""

    def __init__(
        self,
        frame: Frame,
        size: Sequence[int],
        fit: str,
        roi: Sequence[float] | None,
        mean: ArrayLike | None,
        std: ArrayLike | None,
        fill: ArrayLike,
        order: str,
    ) -> None:
        if order not in _ORDERS:
            raise ValueError(f"order={order!r} is not valid; choose from 'rgb', 'bgr'")
        self._frame, self.size, self._order, self._has_roi = (
            frame,
            _sides(size),
            order,
            roi is not None,
        )
        self._geometry = fit_region(self.size, frame.size, fit, roi)
        self._is_raw = mean is None and std is None
        self._mean = _per_channel("mean", 0 if mean is None else mean)
        self._std = _per_channel("std", 1 if std is None else std)
        self._fill = _per_channel("fill", fill)
        if not self._std.all():
            raise ValueError("std cannot be 0")

    def to_frame(self, points: ArrayLike) -> Array:
        """From the input's pixel coordinates, as (x, y) on the last axis, to the frame's."""
        points, matrix = np.asarray(points, np.float64), self._geometry.to_frame
        if points.shape[-1:] != (2,):
            raise ValueError(f"points of shape {list(points.shape)} do not end in (x, y)")
        return np.asarray(points @ matrix[:, :2].T + matrix[:, 2])

    def _parameters(self, port: Port, channels: int) -> Array:
        for name, numbers in (("mean", self._mean), ("std", self._std), ("fill", self._fill)):
            if numbers.size not in (1, channels):
                raise ValueError(f"{name} has {numbers.size} numbers, for {channels} channel(s)")
        (step, zero_point), matrix = port.quantization, self._geometry.to_frame
        if self._is_raw:
            step, zero_point = 1, -128 * (port.dtype == INT8)
        scale, row = 1 / (self._std * (step or 1)), np.zeros(conversion.PARAMETERS, FLOAT32)
        # Between the pixels' centres, which lie half a pixel from their corners.
        row[: conversion.INSIDE] = matrix.ravel()
        row[2 : conversion.INSIDE : 3] = matrix @ (0.5, 0.5, 1) - 0.5
        row[conversion.INSIDE : conversion.FILL] = np.subtract(self._geometry.inside, 0.5)
        row[conversion.FILL :][:channels] = self._fill
        row[conversion.SCALE :][:channels] = scale
        row[conversion.OFFSET :][:channels] = zero_point - self._mean * scale
        # A whole frame repeats its edge, as OpenCV's resize does. A region fades into the fill.
        beyond, (width, height) = 2 * self._has_roi, self._frame.size
        row[conversion.CLAMP :] = -beyond, -beyond, width - 1 + beyond, height - 1 + beyond
        return row


@dataclass(frozen=True)
class ImageBatch:
    """Inputs that have been checked against a port. Neighbours from one frame share a dispatch."""

    store: KeptStore
    shape: Shape
    spec: InputSpec
    frames: list[Frame]
    parameters: list[Array]

    def convert(self) -> KeptTensor:
        key = self.shape, self.spec, *(f._spec for f in self.frames), *map(len, self.parameters)
        plan, result = (
            self.store.plan(key, self._build),
            KeptTensor(self.store, self.shape, self.spec.dtype),
        )

        def job() -> None:
            self.store.allocate(result)
            sources = (frame._pixels for frame in self.frames)
            names = (each if isinstance(each, int) else texture_name(each) for each in sources)
            plan.submit(
                self.parameters, [], {**dict(enumerate(names)), _RESULT: texture_name(result)}
            )()

        self.store.context.run(job)
        return result

    def _build(self, io: GraphIO) -> None:
        parts, io.builder.source = [], "to_tensor"
        for number, (frame, rows) in enumerate(zip(self.frames, self.parameters, strict=True)):
            if isinstance(frame._pixels, int):
                pixels = Value(io.builder, Tensor((1, frame.height, frame.width, 4), FLOAT32))
                io.boundary.textures_in[number] = BoundTexture(
                    pixels.tensor, texture_format(FLOAT32)
                )
            else:
                pixels = io.take_kept(number, frame._pixels.shape, UINT8)
            parameters = io.upload(number, rows.shape, FLOAT32)
            parts.append(conversion.image_to_tensor(pixels, frame._spec, parameters, self.spec))
        io.boundary.kept_out[_RESULT] = concatenate(parts, 0).reshape(*self.shape).tensor


def as_image_batch(value: Any, name: str, port: Port, store: KeptStore) -> ImageBatch | None:
    """None for a value that is neither an image from a frame nor a list of such."""
    images = value if isinstance(value, list | tuple) else [value]
    if isinstance(value, Frame):
        raise ValueError(f"{name!r} is a frame: pass its to_tensor()")
    if not any(isinstance(image, FrameInput) for image in images):
        return None
    if not all(isinstance(image, FrameInput) for image in images):
        raise ValueError(f"the batch {name!r} mixes images from frames with other values")
    if any(image._frame._store is not store for image in images):
        raise ValueError(f"{name!r} comes from another delegate's frame")
    if len({(image.size, image._order) for image in images}) > 1:
        raise ValueError(f"the images of the batch {name!r} differ in size or order")
    shape, spec = _arranged(name, port, images[0], len(images))
    if (
        Tensor(spec.shape(len(images)), spec.dtype).texels
        > store.engine.target.limits.tensor_texels
    ):
        raise ValueError(f"{name!r} of shape {list(shape)} is over the device's limit")
    runs = [list(run) for _, run in itertools.groupby(images, lambda image: image._frame)]
    rows = [np.array([image._parameters(port, len(spec.colours)) for image in run]) for run in runs]
    return ImageBatch(store, shape, spec, [run[0]._frame for run in runs], rows)


def _arranged(name: str, port: Port, image: FrameInput, count: int) -> tuple[Shape, InputSpec]:
    """With the channels last or first, whichever the input takes."""
    if port.dtype.kind not in "fiu":
        raise ValueError(f"{name!r} is of type {port.dtype}, which cannot hold an image")
    for channels_first, channels in itertools.product((False, True), (3, 1, 4)):
        spec = InputSpec(*image.size, _ORDERS[image._order][:channels], channels_first, port.dtype)
        whole, gray = spec.shape(count), (count, *image.size[::-1])
        for shape in (whole, *[whole[1:]] * (count == 1), *[gray] * (channels == 1)):
            if port.takes(shape):
                return shape, spec
    width, height = image.size
    raise ValueError(
        f"{name!r} must have shape {list(port.stored_shape)}, "
        f"which is not {count} image(s) of {width}x{height}"
    )


def _texture_size(store: KeptStore, texture: int, format: str) -> tuple[int, int]:
    if store.context.kind != "current":
        raise ValueError("a frame from a texture needs GLDelegate(context='current')")
    if format not in conversion.PACKED_FORMATS:
        raise ValueError(f"a texture cannot have the format {format!r}")
    try:
        return inspect_texture(store.engine.device, texture, is_input=True)[1]
    except DelegateError as error:
        raise ValueError(str(error)) from None


def _sides(size: Sequence[int]) -> tuple[int, int]:
    try:
        width, height = map(operator.index, size)
    except (TypeError, ValueError):
        width = height = 0
    if min(width, height) <= 0:
        raise ValueError(f"size={size!r} is not (width, height) in whole pixels")
    return width, height


def _per_channel(name: str, value: ArrayLike) -> Array:
    try:
        numbers = np.asarray(value, np.float64)
    except (TypeError, ValueError):
        numbers = np.array(np.nan)
    if numbers.ndim > 1 or not numbers.size or not np.isfinite(numbers).all():
        raise ValueError(f"{name}={value!r} is not one finite number, or one for each channel")
    return numbers
