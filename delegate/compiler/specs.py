"""Defines specs, which describe a graph to compile as plain data and serve as its cache key."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tflite_gl.abi.model import NodeInfo, SubgraphInfo, TensorInfo
from tflite_gl.dispatcher.handles import Handles
from tflite_gl.errors import DelegateError
from tflite_gl.kernels.formats import TextureFormat
from tflite_gl.kernels.logical.images import ImageLayout
from tflite_gl.kernels.logical.tensor import DType, Shape


class StateRoute(NamedTuple):
    """A state tensor that stays on the GPU, and the model input and output that carry it."""

    name: str
    input: int | None
    output: int | None
    shape: Shape
    dtype: DType


class Derived(NamedTuple):
    """An output that a runner wants reduced by argmax, or kept on the GPU, or both."""

    tensor_index: int
    argmax_axis: int | None
    is_kept: bool
    is_dequantized: bool


Key = int | str | Derived
"""Identifies a graph's input or output: by a model's tensor index, a name, or a `Derived`."""


class Routing(NamedTuple):
    """Describes how a runner connects a subgraph's inputs and outputs.

    The defaults describe a plain `Interpreter.invoke`, which has no runner.
    """

    state: tuple[StateRoute, ...] = ()
    kept_inputs: frozenset[int] = frozenset()
    derived: tuple[Derived, ...] = ()
    unread: frozenset[int] = frozenset()
    """The outputs that need no download, because the caller does not read them directly."""


class TextureSpec(NamedTuple):
    """Describes a caller's texture, apart from its GL name, which may change from run to run."""

    is_input: bool
    format: TextureFormat
    size: tuple[int, int]
    scale: tuple[float, ...]
    offset: tuple[float, ...]
    """The offset that is added after scaling: one number, or one for each channel."""


class Arrangement(NamedTuple):
    channels: int
    channels_first: bool


def arrangements(shape: Shape, size: tuple[int, int]) -> list[Arrangement]:
    """Returns the channel layouts in which `shape` could hold one image of the given size.

    Channels-last layouts come first. Raises DelegateError if there is none.
    """

    def fits(*sizes: int) -> bool:
        return [n for n in shape if n != 1] == [n for n in sizes if n != 1]

    found = [Arrangement(n, channels_first=False) for n in range(1, 5) if fits(*size, n)]
    if size != (1, 1):
        found += [Arrangement(n, channels_first=True) for n in range(2, 5) if fits(n, *size)]
    if not found:
        raise DelegateError(
            f"shape {list(shape)} is not one image of {size[0]} rows and {size[1]} columns, "
            "as its texture is, with 1 to 4 channels"
        )
    return found


@dataclass(frozen=True)
class PartitionSpec:
    """A partition to compile: its nodes, and everything else that its schedule depends on."""

    subgraph: SubgraphInfo
    nodes: Sequence[NodeInfo]
    inputs: Mapping[int, TensorInfo]
    """The inputs that are not constants of the model, with their current shapes."""
    outputs: Collection[int]
    read_elsewhere: Collection[int]
    """The outputs that nodes outside the partition read. The interpreter always receives these."""
    handles: Handles
    textures: Mapping[int, TextureSpec]
    routing: Routing

    def tensor(self, index: int) -> TensorInfo:
        return self.inputs.get(index) or self.subgraph.tensors[index]

    def key(self) -> dict[str, object]:
        """Returns this spec's part of the cache key: the fields that can vary for one model."""
        return {
            "place": (self.subgraph.index, [node.index for node in self.nodes]),
            "outputs": tuple(self.outputs),
            "inputs": [(t.type_name, t.shape) for t in self.inputs.values()],
            "folded inputs": [t.constant and t.constant.values() for t in self.inputs.values()],
            "variables": dict(self.handles.variables),
            "textures": dict(self.textures),
            "routing": self.routing,
        }

    def shared(self) -> list[object]:
        """Returns the variables and constant inputs that a cached schedule must share, not copy."""
        folded = (tensor.constant for tensor in self.inputs.values() if tensor.constant)
        return [*self.handles.variables.values(), *folded]


# The runner's own graphs. Each has one result, which is called RESULT.
RESULT, PIXELS, PARAMETERS = "result", "pixels", "parameters"


@dataclass(frozen=True)
class ReadKept:
    """The spec of a graph that downloads a tensor that was kept on the GPU (input key 0)."""

    shape: Shape
    dtype: DType


@dataclass(frozen=True)
class JoinKept:
    """The spec of a graph that stacks tensors kept on the GPU (input keys 0, 1, 2...).

    The result is reshaped to `joined_shape`, and also stays on the GPU.
    """

    shapes: tuple[Shape, ...]
    dtype: DType
    joined_shape: Shape


@dataclass(frozen=True)
class Fill:
    """The spec of a graph that fills a tensor with one number, and keeps it on the GPU."""

    shape: Shape
    dtype: DType
    value: int


class PixelSource(NamedTuple):
    """Describes the texture that holds a video frame or an image.

    Frames of different sizes and pixel formats can have the same description.
    """

    dtype: DType
    texels: int
    """A nominal size, which only selects the kind of texture: a 2-D texture or an array."""
    callers_size: tuple[int, int] | None = None
    """The texture's height and width if the caller supplied it, and otherwise None."""


@dataclass(frozen=True)
class FrameToTensor:
    """The spec of a graph that resamples a frame into a tensor that stays on the GPU.

    The input PIXELS holds the frame, and PARAMETERS has a row of sampling settings for each image.
    """

    source: PixelSource
    layout: ImageLayout
    shape: Shape
    dtype: DType
    taps: int
    """An upper bound on how many of the frame's pixels are averaged into one output pixel."""


@dataclass(frozen=True)
class ReadFrame:
    """The spec of a graph that samples one image from the input PIXELS, and downloads it."""

    source: PixelSource
    layout: ImageLayout
    planes: tuple[str, ...]
    """For YUV, the order of the components in each plane, such as ("y", "uv")."""
    chroma_shifts: tuple[int, int]


@dataclass(frozen=True)
class SelfTest:
    """The spec of a small graph that tests whether the GPU computes correctly.

    It multiplies its input (key 0) by `weights`, and sums the product's rows as integers.
    """

    rows: int
    weights: tuple[tuple[int, ...], ...]


RunnerSpec = ReadKept | JoinKept | Fill | FrameToTensor | ReadFrame | SelfTest
Spec = PartitionSpec | RunnerSpec
