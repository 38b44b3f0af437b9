"""A dispatch, as plain data."""

from dataclasses import dataclass

from tflite_gl.kernels.codegen.accessors import Binding
from tflite_gl.kernels.codegen.grids import Grid
from tflite_gl.kernels.codegen.shader import Shader


@dataclass(frozen=True)
class Dispatch:
    """One run of one shader over a box of work groups."""

    shader: Shader
    bindings: tuple[Binding, ...]
    uniforms: bytes
    groups: Grid
    group_size: Grid
    shared_bytes: int
    work: int
    """Roughly, its multiply-adds."""
    continues: bool = False
    """Whether it is a further part of the previous dispatch's grid, and so needs no barrier."""
