"""The shapes that OpenCV gives a frame's bytes in each format."""

from typing import Any

import numpy as np

from tflite_gl.compiler.image_to_tensor import MATRICES, PACKED_FORMATS, YUV_FORMATS


def require_format(format: str, matrix: str) -> None:
    for name, value, choices in (
        ("format", format, (*PACKED_FORMATS, *YUV_FORMATS)),
        ("matrix", matrix, tuple(MATRICES)),
    ):
        if value not in choices:
            raise ValueError(f"{name}={value!r} is not valid; choose from {', '.join(choices)}")


def frame_size(pixels: Any, format: str) -> tuple[int, int]:
    """The width and the height."""
    if not isinstance(pixels, np.ndarray) or pixels.dtype != np.uint8:
        given = getattr(pixels, "dtype", type(pixels).__name__)
        raise ValueError(f"a frame's pixels must be an array of type uint8, not {given}")
    is_planar = format in ("nv12", "i420")
    channels = 1 if is_planar else len(PACKED_FORMATS.get(format, "yu"))
    rows, width, *rest = (*pixels.shape, 0, 0)[: max(pixels.ndim, 2)]
    fits = pixels.size > 0 and rest in ([channels], [] if channels == 1 else [channels])
    if format in YUV_FORMATS:
        fits = fits and width % 2 == 0 and not (is_planar and rows % 3)
    if not fits or not width:
        wanted = "height * 3 / 2, width" if is_planar else "height, width"
        wanted += f", {channels}" * (channels > 1)
        even = ", with even sides" if is_planar else ", with an even width" * (format == "yuyv")
        raise ValueError(f"{format} needs the shape [{wanted}]{even}, not {list(pixels.shape)}")
    return width, rows * 2 // 3 if is_planar else rows
