"""Identifies a shader without generating its source, which takes far longer."""

from collections.abc import Hashable
from typing import NamedTuple

from tflite_gl.shaders import fingerprint, render


class Shader(NamedTuple):
    """A shader template's name and variables. Dispatches with equal shaders share a program."""

    kernel: str
    variant: tuple[tuple[str, Hashable], ...]
    """The template's variables, as (name, value) pairs."""

    def source(self, *, desktop: bool) -> str:
        header = render("header.glsl", kernel=self.kernel, desktop=desktop)
        return header + render(f"ops/{self.kernel}.comp", **dict(self.variant))

    def fingerprint(self) -> str:
        """Returns a key that is equal only for equal sources, across processes and versions."""
        return f"{fingerprint()} {self!r}"
