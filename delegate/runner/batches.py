"""Arranges images from frames to match a model's input, and converts them to its tensor."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tflite_gl.compiler.specs import PARAMETERS, PIXELS, RESULT, FrameToTensor
from tflite_gl.files.metadata import Normalization
from tflite_gl.kernels.logical.images import ImageLayout
from tflite_gl.kernels.logical.tensor import FLOAT32, INT8, INT32, Array, DType, Shape, Tensor
from tflite_gl.runner.frames import Frame, FrameInput, require_channels
from tflite_gl.runner.pixels import Pixels
from tflite_gl.runner.resampling import sample, to_type
from tflite_gl.runtime.kept import KeptStore, KeptTensor
from tflite_gl.stock.signatures import Port


@dataclass(frozen=True)
class ImageBatch:
    """Images that were checked against a model's input, each with its sampling parameters."""

    shape: Shape
    dtype: DType
    layout: ImageLayout
    images: Sequence[FrameInput]
    parameters: Array

    @property
    def runs(self) -> int:
        """The number of model runs needed: one, or one per image if the input takes no batch."""
        return len(self.images) // self.layout.images

    def for_run(self, number: int) -> "ImageBatch":
        own = slice(number, number + 1)
        return replace(self, images=self.images[own], parameters=self.parameters[own])

    def convert(
        self, store: KeptStore | None, waits: list[Callable[[], None]]
    ) -> Array | KeptTensor:
        """Returns the images as an input tensor.

        They are converted on the GPU if the model or any frame is there, and otherwise on the host.
        """
        stores = (image.frame.pixels.store for image in self.images)
        if store := store or next(filter(None, stores), None):
            return self._convert_on_gpu(store, waits)
        return self._convert_on_host()

    def _convert_on_gpu(self, store: KeptStore, waits: list[Callable[[], None]]) -> KeptTensor:
        result, taps = store.empty(self.shape, self.dtype), max(i.taps for i in self.images)
        frames: list[Pixels] = [image.frame.pixels for image in self.images]
        for pixels in dict.fromkeys(frames):
            parameters = self.parameters.copy()
            parameters["flags"][:, 0] = [each is pixels for each in frames]
            source, texture = pixels.on_gpu(store)
            spec = FrameToTensor(source, self.layout, self.shape, self.dtype, taps)
            textures = {PIXELS: texture, RESULT: result.texture_name}
            store.run(spec, textures, {PARAMETERS: parameters.view(INT32)}, waits)
        return result

    def _convert_on_host(self) -> Array:
        layout = self.layout
        values = np.empty((layout.images, layout.channels, layout.height, layout.width), FLOAT32)
        for place, image in enumerate(self.images):
            elements = np.asarray(image.frame.pixels.elements)
            values[place] = sample(elements, self.parameters[place], image.size, layout.channels)
        clips = values.reshape(-1, layout.clip_length, *values.shape[1:])
        order = (0, 2, 1, 3, 4) if layout.channels_first else (0, 1, 3, 4, 2)
        return to_type(clips.transpose(order), self.dtype).reshape(self.shape)


def images_in(value: Any, name: str) -> Sequence[FrameInput]:
    """Returns the `FrameInput`s in the value given for an input. An array has none."""
    given = value if isinstance(value, list | tuple) else [value]
    if any(isinstance(each, Frame) for each in given):
        raise ValueError(f"{name!r} is a frame: pass its to_tensor()")
    images = [each for each in given if isinstance(each, FrameInput)]
    if images and len(images) < len(given):
        raise ValueError(f"the batch {name!r} mixes images from frames with other values")
    if len({(image.size, image.order) for image in images}) > 1:
        raise ValueError(f"the images of the batch {name!r} differ in size or order")
    return images


def fit_images(
    images: Sequence[FrameInput],
    name: str,
    port: Port,
    normalization: Callable[[], Normalization | None],
    max_texels: float = math.inf,
) -> ImageBatch:
    """Returns the images as an `ImageBatch` whose shape and layout suit the input `port`.

    `normalization` returns the mean and std from the model's metadata, if it has them.
    """
    if port.dtype.kind not in "fiu":
        raise ValueError(f"{name!r} is of type {port.dtype}, which cannot hold an image")
    width, height = images[0].size
    ways = (way for count in (len(images), 1) for way in _arrangements(count, height, width, port))
    shape, layout = next((way for way in ways if port.takes(way[0])), ((), None))
    if layout is None:
        raise ValueError(
            f"{name!r} must have shape {list(port.allowed_shape)}, "
            f"which is not {len(images)} image(s) of {width}x{height}"
        )
    if Tensor(layout.shape, port.dtype).texels > max_texels:
        raise ValueError(f"{name!r} of shape {list(shape)} is over the device's limit")
    records = [_normalized(image, layout.channels, port, normalization) for image in images]
    return ImageBatch(shape, port.dtype, layout, images, np.array(records))


def _arrangements(
    count: int, height: int, width: int, port: Port
) -> Iterator[tuple[Shape, ImageLayout]]:
    """Yields each (shape, layout) that could hold `count` images: a batch, clips, or one image."""
    clips = port.shape[0] if len(port.shape) == 5 and count % port.shape[0] == 0 else 1
    for channels_first in (False, True):
        for channels in (3, 1, 4):
            layout = ImageLayout(count, height, width, channels, channels_first)
            image = layout.shape[1:]
            yield layout.shape, layout
            yield (clips, count // clips, *image), layout
            if count == 1:
                yield image, layout
            if channels_first:
                video = layout._replace(clip_length=count // clips)
                yield (clips, channels, count // clips, height, width), video
    yield (count, height, width), ImageLayout(count, height, width, 1, channels_first=True)
    if count == 1:
        yield (height, width), ImageLayout(1, height, width, 1, channels_first=True)


def _normalized(
    image: FrameInput, channels: int, port: Port, of_model: Callable[[], Normalization | None]
) -> Array:
    record, (step, zero_point) = image.parameters(channels), port.quantization
    normalization = image.normalization
    # Integers without a scale can only be the pixels themselves.
    if normalization is None and (step or port.dtype.kind == "f") and (stored := of_model()):
        normalization = np.array(stored.mean), np.array(stored.std)
    if normalization is None:
        record["offset"] = -128 * (port.dtype == INT8)
        return record
    mean, std = normalization
    require_channels("mean", mean, channels)
    require_channels("std", std, channels)
    scale = 1 / (std * (step or 1))
    record["scale"][:channels], record["offset"][:channels] = scale, zero_point - mean * scale
    return record
