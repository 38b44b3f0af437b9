"""Stores a frame's pixels, on the GPU or the host, and describes where its components lie."""

import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tflite_gl.compiler.specs import PixelSource, arrangements
from tflite_gl.errors import DelegateError
from tflite_gl.kernels.layout import LINE_TEXELS
from tflite_gl.kernels.logical.tensor import FLOAT32, UINT8, Array, Shape, Tensor
from tflite_gl.kernels.logical.views import strides_of
from tflite_gl.runner.pixel_formats import PixelFormat, components_of, planes_of
from tflite_gl.runtime.bindings import inspect_texture
from tflite_gl.runtime.kept import KeptOnHost, KeptStore, KeptTensor

# At this size, float32 still places a sample to within 1/256 of a pixel.
_MAX_SIDE = 65_535
# A plane is copied in one piece with its padding, unless that makes it this many times as large.
_MAX_PADDING = 2


class Component(NamedTuple):
    """The offset and strides of one colour component, such as red or Y, in a frame's data."""

    start: int
    row_stride: int
    column_stride: int


class Pixels:
    """A frame's pixel data: a flat array on the host, a `KeptTensor` or the caller's texture."""

    def __init__(
        self,
        size: tuple[int, int],
        components: Sequence[Component],
        elements: Array | KeptTensor | int,
        store: KeptStore | None,
    ) -> None:
        self.size, self.components, self.store = size, components, store
        self.elements, self._lock = elements, threading.Lock()
        self._uploaded: KeptTensor | None = None

    def on_gpu(self, store: KeptStore) -> tuple[PixelSource, Callable[[], int]]:
        """Returns a description of the pixels' texture, and a function that gives its GL name.

        Pixels that are on the host are uploaded at the first call.
        """
        elements = self.elements
        if isinstance(elements, int):
            return PixelSource(FLOAT32, 0, self.size[::-1]), lambda: elements
        if isinstance(elements, np.ndarray):
            _require_room(self.size, elements.size, store)
            with self._lock:
                kept = self._uploaded = self._uploaded or store.upload(elements)
        else:
            kept = elements
        in_a_layer = LINE_TEXELS * store.engine.target.limits.texture_size
        has_layers = Tensor(kept.shape, kept.dtype).texels > in_a_layer
        return PixelSource(kept.dtype, in_a_layer + has_layers), kept.texture_name


def from_arrays(pixels: Any, format: PixelFormat, store: KeptStore | None) -> Pixels:
    """Returns `Pixels` copied from an array or from planes, usually keeping their strides."""
    planes = [_worth_copying_whole(plane) for plane in planes_of(pixels, format)]
    spans, size = [_span_of(plane) for plane in planes], planes[0].shape[1::-1]
    starts = [sum(span.size for span in spans[:number]) for number in range(len(spans) + 1)]
    components = [
        Component(starts[number] + _address(view) - _address(spans[number]), *view.strides)
        for number, view in components_of(planes, format)
    ]
    _require_room(size, starts[-1], store)
    if store is None:
        return Pixels(size, components, np.concatenate(spans), None)

    def copy(rows: Array) -> None:
        np.concatenate(spans, out=rows[0])

    store.write(kept := store.empty((starts[-1],), UINT8), copy)
    return Pixels(size, components, kept, store)


def from_kept(kept: KeptTensor | KeptOnHost, format: PixelFormat) -> Pixels:
    """Returns `Pixels` that refer to a runner's kept output, with channels first or last."""
    if format.is_yuv:
        raise ValueError(f"a kept tensor cannot have the format {format.name!r}")
    if kept.dtype.kind not in "fiu" or kept.dtype.itemsize > 4:
        raise ValueError(f"a kept tensor of type {kept.dtype} is not an image")
    (height, width), channels_first = _as_image(kept.shape, format)
    # In a texture, the last axis is padded to whole texels.
    last = kept.shape[-1] if isinstance(kept, KeptOnHost) else 4 * Tensor(kept.shape, UINT8).slices

    strides = strides_of((*kept.shape[:-1], last))
    steps = iter(stride for stride, n in zip(strides, kept.shape, strict=True) if n > 1)
    names = format.planes[0]
    sides = (len(names), height, width) if channels_first else (height, width, len(names))
    found = [next(steps) if side > 1 else 0 for side in sides]
    row, column, channel = (*found[1:], found[0]) if channels_first else found
    components = [Component(names.index(n) * channel, row, column) for n in "rgballl" if n in names]
    if isinstance(kept, KeptOnHost):
        return Pixels((width, height), components, np.asarray(kept).reshape(-1), None)
    return Pixels((width, height), components, kept, kept.store)


def from_texture(texture: int, format: PixelFormat, store: KeptStore | None) -> Pixels:
    if store is None or store.engine.context.kind != "current":
        raise ValueError("a frame from a texture needs GLDelegate(context='current')")
    if format.is_yuv:
        raise ValueError(f"a texture cannot have the format {format.name!r}")
    try:
        _, (height, width) = inspect_texture(store.engine.device, texture, is_input=True)
    except DelegateError as error:
        raise ValueError(str(error)) from None
    names = format.planes[0]
    components = [Component(names.index(n), 4 * width, 4) for n in "rgballl" if n in names]
    return Pixels((width, height), components, texture, store)


def _as_image(shape: Shape, format: PixelFormat) -> tuple[tuple[int, int], bool]:
    """Returns the (height, width) of a tensor that is one image, and whether channels are first."""
    channels = len(format.planes[0])
    candidates = [shape[-3:-1], shape[-2:]] if len(shape) > 2 else [shape]
    for size in (each for each in candidates if len(each) == 2 and min(each) > 0):
        try:
            ways = arrangements(shape, (size[0], size[1]))
        except DelegateError:
            continue
        for way in (way for way in ways if way.channels == channels):
            return (size[0], size[1]), way.channels_first
    raise ValueError(
        f"a kept tensor of shape {list(shape)} is not one {format.name} image, "
        f"which has {channels} channel(s), first or last"
    )


def _address(array: Array) -> int:
    address: int = array.__array_interface__["data"][0]
    return address


def _span_size(plane: Array) -> int:
    return 1 + sum(abs(step) * (n - 1) for step, n in zip(plane.strides, plane.shape, strict=True))


def _worth_copying_whole(plane: Array) -> Array:
    return plane if _span_size(plane) <= _MAX_PADDING * plane.size else np.ascontiguousarray(plane)


def _span_of(plane: Array) -> Array:
    """Returns all the bytes from a plane's lowest address to its highest, padding included."""
    if plane.flags.c_contiguous:
        return plane.reshape(-1)
    lowest = plane[tuple(slice(-1, None) if step < 0 else slice(1) for step in plane.strides)]
    return as_strided(lowest, (_span_size(plane),), (1,))


def _require_room(size: tuple[int, int], elements: int, store: KeptStore | None) -> None:
    most = 4 * store.engine.target.limits.tensor_texels if store else 2**31 - 1
    if max(size) > _MAX_SIDE or elements > most:
        raise ValueError(
            f"a frame of {size[0]}x{size[1]} is over the device's limit of "
            f"{_MAX_SIDE:,} pixels a side, and {most:,} bytes"
        )
