"""A shader's identity, apart from its text, which takes far longer to make."""

from collections.abc import Hashable
from typing import NamedTuple

from tflite_gl import shaders
from tflite_gl.kernels.formats import TextureFormat


class Shader(NamedTuple):
    """Dispatches with equal shaders share a program."""

    kernel: str
    holes: tuple[tuple[str, Hashable], ...]
    output_format: TextureFormat

    def body(self) -> str:
        return shaders.render(f"ops/{self.kernel}.comp", **dict(self.holes))

    def fingerprint(self) -> str:
        """Equal only for equal sources, in any process and any version."""
        return f"{shaders.fingerprint()} {self!r}"


def header(output_format: TextureFormat, *, desktop: bool) -> str:
    """What stands before a body: the version, the precisions and the output's image format."""
    qualifier = output_format.image_qualifier
    return shaders.render("header.glsl", desktop=desktop, output_format=qualifier)
