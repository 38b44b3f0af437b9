"""Pixel formats: where each component lies in a frame's planes, and how YUV becomes RGB."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tflite_gl.kernels.logical.tensor import UINT8, Array, Shape


class PixelFormat(NamedTuple):
    name: str
    planes: tuple[str, ...]
    """For each plane, the letters of its interleaved components, such as "uv". "l" is gray."""
    shifts: tuple[int, int] = (0, 0)
    """The log2 of the horizontal and of the vertical chroma subsampling factor."""

    @property
    def is_yuv(self) -> bool:
        return "y" in self.planes[0]

    def array_shape(self, width: int, height: int) -> Shape:
        """Returns the shape of a frame as one array, as OpenCV has it."""
        if len(self.planes) > 1:
            return height + (2 * height >> sum(self.shifts)), width
        channels = 2 if self.is_yuv else len(self.planes[0])
        return (height, width, channels) if channels > 1 else (height, width)

    def fits(self, width: int, height: int) -> bool:
        """Returns whether the chroma subsampling divides this size, as a one-array frame needs."""
        return width > 0 and height > 0 and not (width & self.shifts[0] or height & self.shifts[1])


FORMATS = {
    each.name: each
    for each in (
        *(PixelFormat(name, (name,)) for name in ("rgb", "bgr", "rgba", "bgra")),
        PixelFormat("gray", ("l",)),
        PixelFormat("nv12", ("y", "uv"), (1, 1)),
        PixelFormat("nv21", ("y", "vu"), (1, 1)),
        PixelFormat("i420", ("y", "u", "v"), (1, 1)),
        PixelFormat("yv12", ("y", "v", "u"), (1, 1)),
        PixelFormat("i422", ("y", "u", "v"), (1, 0)),
        PixelFormat("i444", ("y", "u", "v")),
        *(PixelFormat(name, (name,), (1, 0)) for name in ("yuyv", "uyvy")),
    )
}
# The weights of red and of blue in luma.
MATRICES = {"bt601": (0.299, 0.114), "bt709": (0.2126, 0.0722)}
# The luma of black, and the number of steps that luma and chroma span.
RANGES = {"limited": (16, 219, 224), "full": (0, 255, 255)}


@functools.cache
def yuv_to_rgb(matrix: str, range: str) -> Array:
    """Returns the affine map [5, 4] from (Y, U, V, alpha, 1) to (red, green, blue, alpha)."""
    (red, blue), (black, luma_steps, chroma_steps) = MATRICES[matrix], RANGES[range]
    green, affine = 1 - red - blue, np.eye(5, 4)
    affine[0, :3] = 255 / luma_steps
    affine[1, :3] = np.array([0, -blue / green, 1]) * (1 - blue) * 510 / chroma_steps
    affine[2, :3] = np.array([1, -red / green, 0]) * (1 - red) * 510 / chroma_steps
    affine[4] = -np.array([black, 128, 128]) @ affine[:3]
    return affine


def rgb_to_yuv(matrix: str, range: str) -> Array:
    square = np.column_stack([yuv_to_rgb(matrix, range), [0, 0, 0, 0, 1]])
    return np.asarray(np.linalg.inv(square)[:, :4])


def planes_of(pixels: Any, format: PixelFormat) -> list[Array]:
    """Validates an array or a tuple of planes. Returns each as [rows, columns, components]."""
    given = list(pixels) if isinstance(pixels, tuple | list) else [pixels]
    for array in given:
        if not isinstance(array, np.ndarray) or array.dtype != UINT8:
            kind = getattr(array, "dtype", type(array).__name__)
            raise ValueError(f"a frame's pixels must be an array of type uint8, not {kind}")
    if len(given) == 1:
        return _split(given[0], format)
    if len(given) != len(format.planes):
        raise ValueError(
            f"{format.name} has the planes ({', '.join(format.planes)}), "
            f"but {len(given)} were given"
        )
    if given[0].ndim not in (2, 3) or not given[0].size:
        raise ValueError(f"the plane y must have the shape [height, width], not {_list(given[0])}")
    height, width = given[0].shape[:2]
    pairs = zip(given, _plane_shapes(format, width, height), format.planes, strict=True)
    return [_plane(array, shape, name, (width, height), format) for array, shape, name in pairs]


def components_of(planes: Sequence[Array], format: PixelFormat) -> list[tuple[int, Array]]:
    """Returns (plane index, 2-D view) for each colour component, in RGBA or YUV order."""
    found: dict[str, tuple[int, Array]] = {}
    for number, (plane, names) in enumerate(zip(planes, format.planes, strict=True)):
        if format.is_yuv and len(planes) == 1:
            luma = names.index("y")
            found = {name: (0, plane[:, names.index(name) // 2 :: 2, 1 - luma]) for name in "uv"}
            found["y"] = 0, plane[..., luma]
        else:
            found |= {name: (number, plane[..., place]) for place, name in enumerate(names)}
    return [found[name] for name in "yuvrgballl" if name in found]


def _plane_shapes(format: PixelFormat, width: int, height: int) -> list[Shape]:
    rows, columns = -(-height >> format.shifts[1]), -(-width >> format.shifts[0])
    return [(height, width, 1), *((rows, columns, len(names)) for names in format.planes[1:])]


def _plane(
    array: Array, shape: Shape, name: str, size: tuple[int, int], format: PixelFormat
) -> Array:
    flat = (shape[0], shape[1] * shape[2])
    if array.shape not in (shape, flat):
        allowed = f"{list(flat)} or {list(shape)}" if shape[2] > 1 else list(flat)
        raise ValueError(
            f"in a {size[0]}x{size[1]} {format.name} frame, the plane {name} must have the shape "
            f"{allowed}, not {_list(array)}. Slice off any padding, as in plane[:, :width]"
        )
    return array.reshape(shape)


def _split(array: Array, format: PixelFormat) -> list[Array]:
    rows, width = array.shape[:2] if array.ndim >= 2 else (0, 0)
    is_planar, luma_share = len(format.planes) > 1, 1 << sum(format.shifts)
    height = rows * luma_share // (luma_share + 2) if is_planar else rows
    shape = format.array_shape(width, height)
    if not format.fits(width, height) or array.shape not in (
        shape,
        (*shape[:2], *(shape[2:] or (1,))),
    ):
        raise ValueError(f"{format.name} needs the shape {_described(format)}, not {_list(array)}")
    if format.is_yuv and min(array.strides[0] if is_planar else 0, *array.strides[1:]) < 0:
        raise ValueError(
            f"flipping a whole {format.name} array scrambles its chroma. Pass the array as it "
            "was, and use to_tensor(mirror=True)"
        )
    if not is_planar:
        return [array.reshape(height, width, -1)]
    luma, *chroma = _plane_shapes(format, width, height)
    is_padded = array.strides[0] != width * array.strides[1]
    if is_padded and chroma[0][1] * chroma[0][2] != width:
        raise ValueError(
            f"this {format.name} array has padded rows, so it is ambiguous where its chroma rows "
            "start. Pass its three planes as a tuple, each sliced to its own width"
        )
    return [array[:height].reshape(luma), *array[height:].reshape(len(chroma), *chroma[0])]


def _described(format: PixelFormat) -> str:
    rows = ("height * 3", "height * 2", "height * 3 / 2")[sum(format.shifts)]
    sides = [rows if len(format.planes) > 1 else "height", "width"]
    even = ("", ", with an even width", ", with even sides")[sum(format.shifts)]
    return f"[{', '.join([*sides, *map(str, format.array_shape(2, 2)[2:])])}]{even}"


def _list(array: Array) -> list[int]:
    return list(array.shape)
