"""What the compiler makes of a partition, as plain data."""

from dataclasses import dataclass
from typing import NamedTuple

from tflite_gl.compiler.boundary import Boundary
from tflite_gl.compiler.memory.texture_reuse import Slot
from tflite_gl.kernels.codegen.dispatch import Dispatch
from tflite_gl.kernels.logical.tensor import Tensor
from tflite_gl.kernels.storage import Storage
from tflite_gl.kernels.target import Target


class Selection(NamedTuple):
    kernel: str
    tunables: tuple[str, ...]
    target: Target
    """With the tuning of this group of layers."""
    layer_group: str
    candidates: tuple[str, ...]
    """Every kernel that would give the right answer."""


class Scheduled(NamedTuple):
    dispatch: Dispatch
    selection: Selection
    nodes: tuple[str, ...]
    """The model's nodes that it serves."""


@dataclass(frozen=True)
class Schedule:
    boundary: Boundary
    dispatches: list[Scheduled]
    assignments: list[Scheduled]
    """They change the variables, and run only when all else has gone well."""
    storages: dict[Tensor, Storage]
    slots: dict[Tensor, Slot]
    """For each owner of a texture that is neither a constant, a variable nor the caller's."""
