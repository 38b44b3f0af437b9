"""Stores images in messages, and prepares their pixels for a vision encoder as LiteRT-LM does."""

import base64
import io
import math
import os
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from tflite_gl.files.images import read_image
from tflite_gl.files.opening import opened
from tflite_gl.kernels.logical.tensor import Array

ImageSource = str | os.PathLike[str] | Image.Image
SOURCE_TYPES = (str, os.PathLike, Image.Image)
_MAX_FILE_BYTES = 2**28
_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")


def to_blob(source: ImageSource) -> str:
    """Returns an image file's bytes in base64, for a message to keep, as the file may change."""
    if isinstance(source, Image.Image):
        try:
            upright, file = ImageOps.exif_transpose(source) or source, io.BytesIO()
            if upright.mode in _PNG_MODES:
                upright.save(file, "PNG", compress_level=1)
            else:
                (upright.convert("RGB") if upright.mode == "HSV" else upright).save(file, "TIFF")
        except Exception as error:  # each of Pillow's decoders has its own exception types
            raise ValueError(f"the image cannot be read: {error}") from None
        return base64.b64encode(file.getvalue()).decode()
    if not isinstance(source, str | os.PathLike):
        raise TypeError(f"an image must be a path or a Pillow image, not {type(source).__name__}")
    with opened(Path(source)) as stream:
        if len(content := stream.read(_MAX_FILE_BYTES + 1)) > _MAX_FILE_BYTES:
            raise ValueError(f"{source}: an image may have at most {_MAX_FILE_BYTES >> 20} MiB")
    return base64.b64encode(content).decode()


def from_blob(blob: str) -> Image.Image:
    try:
        content = base64.b64decode(blob)
    except ValueError:
        raise ValueError("the image's blob is not base64") from None
    return read_image(io.BytesIO(content))


def resized(image: Image.Image, width: int, height: int) -> Array:
    """Returns a resized image as floats from 0 to 1.

    It is resampled with a Catmull-Rom filter in linear light, with clamped edges.
    """
    if image.size == (width, height):
        return np.asarray(image, np.float32) / 255
    levels = np.arange(256, dtype=np.float32) / 255
    to_linear = np.where(levels <= 0.04045, levels / 12.92, ((levels + 0.055) / 1.055) ** 2.4)
    # Pillow drops the part of its filter that is beyond the edge, so the edge is repeated first.
    left, top = (math.ceil(2 * max(r, 1)) for r in (image.width / width, image.height / height))
    box, channels = (left, top, left + image.width, top + image.height), []
    for channel in image.split():
        padded = to_linear[np.pad(np.asarray(channel), ((top, top), (left, left)), "edge")]
        channels.append(
            Image.fromarray(padded).resize((width, height), Image.Resampling.BICUBIC, box)
        )
    linear = np.stack([np.asarray(channel) for channel in channels], axis=-1).clip(0, 1)
    pixels = np.where(linear <= 0.0031308, linear * 12.92, 1.055 * linear ** (1 / 2.4) - 0.055)
    return np.asarray(np.rint(pixels * 255) / 255, np.float32)


def patches(image: Image.Image, block: int, most_blocks: int, side: int) -> tuple[Array, Array]:
    """Cuts an image into square patches of `side` pixels. Returns them and their (column, row).

    The image is first resized, keeping its aspect ratio, to as many whole blocks as `most_blocks`
    allows. A block is a square of `block` pixels a side, and becomes one soft token.
    """
    scale = math.sqrt(most_blocks / (image.width * image.height))
    columns, rows = (int(scale * size + 1e-6) for size in image.size)
    if not columns or not rows:
        long_side = min(max(image.size) // min(image.size), most_blocks)
        columns, rows = (long_side, 1) if columns else (1, long_side)
    pixels = resized(image, columns * block, rows * block)
    down, across = rows * block // side, columns * block // side
    cut = pixels.reshape(down, side, across, side * 3).swapaxes(1, 2).reshape(down * across, -1)
    return cut, np.indices((down, across))[::-1].reshape(2, -1).T
