"""A shader's identity, apart from its text, which takes far longer to make."""

from collections.abc import Hashable
from typing import NamedTuple

from tflite_gl.shaders import fingerprint, render


class Shader(NamedTuple):
    """Dispatches with equal shaders share a program."""

    kernel: str
    variant: tuple[tuple[str, Hashable], ...]
    """The values that fill its template."""

    def source(self, *, desktop: bool) -> str:
        header = render("header.glsl", kernel=self.kernel, desktop=desktop)
        return header + render(f"ops/{self.kernel}.comp", **dict(self.variant))

    def fingerprint(self) -> str:
        """Equal only for equal sources, in any process and any version."""
        return f"{fingerprint()} {self!r}"
