"""How one of the caller's textures stands for a tensor."""

from typing import NamedTuple

from tflite_gl.errors import DelegateError
from tflite_gl.kernels.formats import TextureFormat
from tflite_gl.kernels.logical.tensor import Shape


class TextureSpec(NamedTuple):
    """All of a bound texture that a plan depends on. Its name may change from run to run."""

    is_input: bool
    format: TextureFormat
    size: tuple[int, int]
    scale: tuple[float, ...]
    offset: tuple[float, ...]
    """One number, or one for each channel."""


class Arrangement(NamedTuple):
    channels: int
    channels_first: bool


def arrangements(shape: Shape, size: tuple[int, int]) -> list[Arrangement]:
    """The ways in which a tensor is one image of a size. Channels last come first."""

    def fits(*sizes: int) -> bool:
        return [n for n in shape if n != 1] == [n for n in sizes if n != 1]

    found = [Arrangement(n, channels_first=False) for n in range(1, 5) if fits(*size, n)]
    if size != (1, 1):
        found += [Arrangement(n, channels_first=True) for n in range(2, 5) if fits(n, *size)]
    if not found:
        raise DelegateError(
            f"shape {list(shape)} is not one image of {size[0]} rows and {size[1]} columns, "
            "as its texture is, with 1 to 4 channels"
        )
    return found
