"""Describes a dispatch as plain data."""

from dataclasses import dataclass

from tflite_gl.kernels.codegen.accessors import Binding
from tflite_gl.kernels.codegen.grids import Grid
from tflite_gl.kernels.codegen.parameters import LateUniform, with_words
from tflite_gl.kernels.codegen.shader import Shader


@dataclass(frozen=True)
class Dispatch:
    """One run of one shader over a 3-D grid of work groups, with its bindings and uniforms."""

    shader: Shader
    bindings: tuple[Binding, ...]
    parameters: bytes
    """The packed uniform values, with zeros where those of `scalar_weights` belong."""
    groups: Grid
    group_size: Grid
    shared_bytes: int
    work: int
    """An estimate of the dispatch's multiply-adds."""
    continues: bool = False
    """Whether this dispatch runs a further part of the previous dispatch's grid.

    If so, no memory barrier is needed between the two.
    """
    scalar_weights: tuple[LateUniform, ...] = ()
    """The uniforms that hold one weight each. A cached schedule stores only references to them."""
    atlas_entries: tuple[LateUniform, ...] = ()
    """The uniforms that will hold small constants' offsets in a shared atlas texture.

    They are filled in once the atlas has been laid out.
    """

    @property
    def uniforms(self) -> bytes:
        words = (item for each in self.scalar_weights for item in each.value_words().items())
        return with_words(self.parameters, dict(words))
