"""Describes a dispatch as plain data."""

from dataclasses import dataclass

from tflite_gl.kernels.codegen.accessors import Binding
from tflite_gl.kernels.codegen.grids import Grid
from tflite_gl.kernels.codegen.parameters import LateUniform, with_words
from tflite_gl.kernels.codegen.shader import Shader


@dataclass(frozen=True)
class Dispatch:
    """One run of one shader over a box of work groups."""

    shader: Shader
    bindings: tuple[Binding, ...]
    parameters: bytes
    """The uniforms, with zeros in the places of `scalar_weights`."""
    groups: Grid
    group_size: Grid
    shared_bytes: int
    work: int
    """An estimate of the dispatch's multiply-adds."""
    continues: bool = False
    """Whether this continues the previous dispatch's grid, and so needs no barrier before it."""
    scalar_weights: tuple[LateUniform, ...] = ()
    """The uniforms that hold one weight each. A cached schedule stores only references to them."""
    atlas_entries: tuple[LateUniform, ...] = ()
    """The small constants that have yet to be given places in an atlas."""

    @property
    def uniforms(self) -> bytes:
        words = (item for each in self.scalar_weights for item in each.value_words().items())
        return with_words(self.parameters, dict(words))
