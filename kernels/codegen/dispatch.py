"""Describes a dispatch as plain data."""

from dataclasses import dataclass

from tflite_gl.kernels.codegen.accessors import Binding
from tflite_gl.kernels.codegen.grids import Grid
from tflite_gl.kernels.codegen.parameters import LateOffset, ScalarWeight, add_to_words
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
    scalar_weights: tuple[ScalarWeight, ...] = ()
    """The uniforms that hold one weight each. A cached schedule stores only references to them."""
    offsets: tuple[LateOffset, ...] = ()
    """The uniforms that still lack an offset.

    The compiler fills in those into an atlas, and the plan those into a buffer.
    """

    @property
    def uniforms(self) -> bytes:
        words = (item for each in self.scalar_weights for item in each.value_words().items())
        return add_to_words(self.parameters, dict(words))
