"""The compiler's result, as plain data: dispatches, textures, and a graph's inputs and outputs."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from tflite_gl.compiler.specs import Key
from tflite_gl.kernels.codegen.dispatch import Dispatch
from tflite_gl.kernels.formats import TextureFormat
from tflite_gl.kernels.layout import Extent
from tflite_gl.kernels.logical.tensor import DType, Shape, Tensor
from tflite_gl.kernels.storage import Medium, Storage
from tflite_gl.kernels.target import Target


@dataclass(frozen=True)
class Transfer:
    """An array that is uploaded or downloaded in each run."""

    key: Key
    dtype: DType
    shape: Shape
    tensor: Tensor
    """The tensor as it is transferred, which may be flattened, widened or packed."""

    @cached_property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True)
class BoundTexture:
    """A caller's texture, as a tensor of shape [1, height, width, 4] and a texture format."""

    tensor: Tensor
    format: TextureFormat


@dataclass
class Boundary:
    """Everything that enters or leaves a graph."""

    uploads: list[Transfer] = field(default_factory=list)
    downloads: list[Transfer] = field(default_factory=list)
    checks: dict[Tensor, str] = field(default_factory=dict)
    """The error flags that are downloaded with the outputs, each with its error message."""
    textures_in: dict[Key, BoundTexture] = field(default_factory=dict)
    textures_out: dict[Key, BoundTexture] = field(default_factory=dict)
    kept_in: dict[Key, Tensor] = field(default_factory=dict)
    """The inputs that are already on the GPU, in linear-layout textures from an earlier run."""
    kept_out: dict[Key, Tensor] = field(default_factory=dict)
    """The outputs that stay on the GPU, in linear-layout textures that may differ in each run."""
    state: dict[Key, Tensor] = field(default_factory=dict)
    """The variables that hold a runner's state. A failed run may leave them partly updated."""
    variables_read: list[Tensor] = field(default_factory=list)
    assignments: dict[Tensor, Tensor] = field(default_factory=dict)
    """Maps each variable that a run changes to its new value."""
    shapes: dict[int, Shape] = field(default_factory=dict)
    """The shapes of a partition's outputs."""
    folded: dict[Key, Tensor] = field(default_factory=dict)
    """The outputs that turned out to be constant."""

    @property
    def sent(self) -> list[Tensor]:
        return [upload.tensor for upload in self.uploads]

    @property
    def received(self) -> list[Tensor]:
        downloads = (download.tensor for download in self.downloads)
        return [*downloads, *self.checks]

    @property
    def results(self) -> list[Tensor]:
        """Every tensor that the graph has to compute."""
        textures = (bound.tensor for bound in self.textures_out.values())
        return [*self.received, *textures, *self.kept_out.values(), *self.assignments.values()]

    @property
    def kept(self) -> set[Tensor]:
        return {*self.kept_in.values(), *self.kept_out.values()}

    @property
    def variables(self) -> set[Tensor]:
        return {*self.variables_read, *self.assignments}


@dataclass(eq=False)
class Slot:
    """A texture, or a region of the arena, that tensors with disjoint lifetimes will share."""

    medium: Medium
    format: TextureFormat
    extent: Extent


class Selection(NamedTuple):
    """The kernel that was chosen for an operation, and the alternatives that tuning may try."""

    kernel: str
    tunables: tuple[str, ...]
    target: Target
    """The compilation target, with the tuning for this operation's `layer_group` applied."""
    layer_group: str
    candidates: tuple[str, ...]
    """The names of all the kernels that could compute this operation."""


class Scheduled(NamedTuple):
    dispatch: Dispatch
    selection: Selection
    nodes: tuple[str, ...]
    """The model's nodes that this dispatch computes."""


@dataclass(frozen=True)
class Schedule:
    boundary: Boundary
    dispatches: list[Scheduled]
    assignments: list[Scheduled]
    """The dispatches that change variables. They run only when all the others have succeeded."""
    storages: dict[Tensor, Storage]
    slots: dict[Tensor, Slot]
    """Maps each tensor that owns a temporary texture, or a region of the arena, to its slot.

    Constants, variables, tensors kept between runs and the caller's textures have no slot.
    """
