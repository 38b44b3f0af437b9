"""Reads an image as a viewer shows it, and fits it to a model's input.

The message of each ValueError is ready to show to the user, once the file's name is added.
"""

import warnings
from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from tflite_gl.kernels.logical.tensor import Array
from tflite_gl.stock.signatures import Port

CHANNEL_AXES = {"first": 1, "last": 3}
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
# A float image whose maximum is between 1 and this is ambiguous: it may be a 0 to 1 image that
# overshoots, or a very dark 0 to 255 one.
_DARKEST = 8


def read_image(source: str | Path | IO[bytes], mode: str = "RGB") -> Image.Image:
    """Reads an image, turns it upright, and converts it to 8-bit L, RGB or RGBA.

    If `mode` has no alpha channel, transparent pixels become white.
    """
    image = _decode(source)
    if image.mode[0] in "IF":
        image = _narrowed(image)
    if mode != "RGBA" and (image.mode[-2:] in ("LA", "PA", "BA") or "transparency" in image.info):
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return (image.convert("RGB") if image.mode == "LAB" else image).convert(mode)


def _decode(source: str | Path | IO[bytes]) -> Image.Image:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Pillow warns of a large size, or of odd metadata
            with Image.open(source) as image:
                upright = ImageOps.exif_transpose(image) or image.copy()
                upright.format = image.format
                return upright
    except Image.DecompressionBombError:
        most = 2 * (Image.MAX_IMAGE_PIXELS or 0) // 10**6
        raise ValueError(f"the image has over {most} megapixels; scale it down") from None
    except UnidentifiedImageError:
        raise ValueError("not a readable image") from None
    except Exception as error:  # each of Pillow's decoders has its own exception types
        cause = getattr(error, "strerror", None)
        raise ValueError(cause or f"the image is damaged: {error}") from None


def _narrowed(image: Image.Image) -> Image.Image:
    """Scales a grey image of wide integers or floats to 8 bits. Pillow would just clamp it."""
    values = np.asarray(image, np.float32)
    low, high = values.min(), values.max()
    if image.mode == "F":
        white = 255 if high >= _DARKEST else 1
    else:
        # Mode I holds 16 bits for a PNG or a PGM. A 32-bit TIFF does not say which value is white.
        white = 255 if (image.mode, image.format) == ("I", "TIFF") and high < 256 else 65535
    if not 0 <= low <= high <= white:
        raise ValueError(
            f"its values run from {low:g} to {high:g}, so it is not clear which is white; "
            "save it with 8 or 16 bits"
        )
    return Image.fromarray(np.rint(values * (255 / white)).astype(np.uint8))


def _channel_axis(port: Port, channels: str | None) -> int:
    """Finds an image input's channel axis. The user may say "first" or "last" in `channels`."""
    shape = list(port.stored_shape)
    axes = [CHANNEL_AXES[channels]] if channels else list(CHANNEL_AXES.values())
    axes = [axis for axis in axes if len(shape) == 4 and port.shape[axis] in _MODES]
    # A dynamic axis is stored with a size of 1, but is seldom the channels.
    axes = [axis for axis in axes if shape[axis] > 0] or axes
    if not axes:
        where = f" with its channels {channels}" if channels else ""
        raise ValueError(f"the input of shape {shape} is not an image{where}")
    if len(axes) > 1:
        raise ValueError(
            f"the input of shape {shape} may have its channels first or last; "
            "say which with `--channels first` or `--channels last`"
        )
    return axes[0]


def pixels_for(source: Path | IO[bytes], port: Port, channels: str | None) -> Array:
    """Reads an image as uint8 pixels, resized and arranged to the shape of a model's input.

    If the input's height or width is dynamic, the image keeps its size along that axis.
    """
    axis, shape = _channel_axis(port, channels), port.shape
    image = read_image(source, _MODES[shape[axis]])
    sides = (other for other in (1, 2, 3) if other != axis)
    height, width = (
        own if (port.stored_shape[side], shape[side]) == (-1, 1) else shape[side]
        for side, own in zip(sides, image.size[::-1], strict=True)
    )
    pixels = np.asarray(image.resize((width, height))).reshape(1, height, width, -1)
    return np.moveaxis(pixels, 3, axis).repeat(shape[0], axis=0)
