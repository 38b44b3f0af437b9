"""A dispatch, as plain data."""

from dataclasses import dataclass

from tflite_gl.kernels.codegen.accessors import Binding
from tflite_gl.kernels.codegen.grids import Grid
from tflite_gl.kernels.codegen.parameters import ScalarWeight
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
    """Roughly, its multiply-adds."""
    continues: bool = False
    """Whether it is a further part of the previous dispatch's grid, and so needs no barrier."""
    scalar_weights: tuple[ScalarWeight, ...] = ()

    @property
    def uniforms(self) -> bytes:
        uniforms = bytearray(self.parameters)
        for weight in self.scalar_weights:
            weight.write_to(uniforms)
        return bytes(uniforms)
