"""What crosses into and out of a partition's graph."""

import math
from dataclasses import dataclass, field

from tflite_gl.kernels.formats import TextureFormat
from tflite_gl.kernels.logical.tensor import Array, DType, Shape, Tensor


@dataclass(frozen=True)
class Transfer:
    """A tensor of the model, and the tensor as which it crosses: flat, widened or packed."""

    index: int
    dtype: DType
    shape: Shape
    tensor: Tensor

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True)
class BoundTexture:
    """The tensor [1, height, width, 4] that stands for one of the caller's textures."""

    tensor: Tensor
    format: TextureFormat


@dataclass
class Boundary:
    uploads: list[Transfer] = field(default_factory=list)
    downloads: list[Transfer] = field(default_factory=list)
    checks: dict[Tensor, str] = field(default_factory=dict)
    """Flags that come back with the downloads, each with the error that it means."""
    textures_in: dict[int, BoundTexture] = field(default_factory=dict)
    textures_out: dict[int, BoundTexture] = field(default_factory=dict)
    kept_in: dict[int, Tensor] = field(default_factory=dict)
    """The inputs that an earlier run left in a linear texture."""
    kept_out: dict[int, Tensor] = field(default_factory=dict)
    """The outputs that stay in such a texture, which is another in each run."""
    variables_read: list[Tensor] = field(default_factory=list)
    assignments: dict[Tensor, Tensor] = field(default_factory=dict)
    """Each variable that a run changes, with its new value."""
    expendable: set[Tensor] = field(default_factory=set)
    """The variables that a failed run may leave half changed."""
    shapes: dict[int, Shape] = field(default_factory=dict)
    """Of the partition's outputs."""
    folded: dict[int, Array] = field(default_factory=dict)
    """The outputs that turned out constant."""

    @property
    def sent(self) -> list[Tensor]:
        return [upload.tensor for upload in self.uploads]

    @property
    def received(self) -> list[Tensor]:
        downloads = (download.tensor for download in self.downloads)
        return [*downloads, *self.checks]

    @property
    def results(self) -> list[Tensor]:
        """All that the graph has to compute."""
        textures = (bound.tensor for bound in self.textures_out.values())
        return [*self.received, *textures, *self.kept_out.values(), *self.assignments.values()]

    @property
    def kept(self) -> set[Tensor]:
        return {*self.kept_in.values(), *self.kept_out.values()}

    @property
    def variables(self) -> set[Tensor]:
        return {*self.variables_read, *self.assignments}
